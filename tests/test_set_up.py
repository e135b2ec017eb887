"""What `make` does before the first of our commands runs."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture
def not_debian(tmp_path):
    """A PATH with the basics, and neither dpkg nor a container engine."""
    for name in ("bash", "sh", "make", "id", "dirname", "grep", "timeout"):
        (tmp_path / name).symlink_to(shutil.which(name))
    return {"PATH": str(tmp_path), "HOME": str(tmp_path)}


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ([], "dnf install podman"),
        (["CONTAINER=docker"], "docker is not installed"),
        (["CONTAINER=lxc"], "Choose podman or docker"),
    ],
)
def test_with_no_engine_another_host_is_told_what_to_install(not_debian, flags, said):
    ran = subprocess.run(
        ["make", "release", *flags], cwd=ROOT, env=not_debian, capture_output=True, text=True
    )
    assert ran.returncode
    assert said in ran.stderr


def test_a_release_installs_no_kernel_and_nothing_that_only_tests_need():
    planned = subprocess.run(
        ["make", "-n", "release", "CONTAINER="], cwd=ROOT, capture_output=True, text=True
    )
    lists = [ROOT / word for word in planned.stdout.split() if word.startswith("host-packages/")]
    names = {name for path in lists for line in path.open() for name in line.partition("#")[0].split()}
    assert "qemu-system-x86" in names
    assert not {"virtinst", "systemd-container", "libvirt-daemon", "shellcheck"} & names
    assert not any(name.startswith("linux-image") for name in names)


@pytest.mark.parametrize("code", [0, 100])
def test_a_step_shows_one_line_and_a_failure_quotes_its_log(tmp_path, code):
    step = f"sh -c 'seq 500; echo Cannot reach http://bob:s3cr@t@proxy.example/; exit {code}'"
    script = f'set -euo pipefail; source "$0"; quietly apt Installing {step}'
    argv = ["bash", "-c", script, ROOT / "scripts/common.bash"]
    ran = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    log = (tmp_path / "build/logs/apt.log").read_text()
    assert len(log.splitlines()) == 501
    assert "s3cr" not in log
    assert (ran.returncode, len(ran.stderr.splitlines())) == ((9, 22) if code else (0, 1))
    assert ("Cannot reach" in ran.stderr) == bool(code)


@pytest.mark.skipif(os.geteuid() != 0, reason="sudo would ask for a password")
def test_the_proxy_and_the_ca_store_get_through_sudo_but_not_into_its_log():
    env = {
        "HTTPS_PROXY": "http://bob:it's $x@proxy.example",
        "NO_PROXY": "a,b",
        "SSL_CERT_FILE": "/my ca.pem",
    }
    argv = ["bash", "-c", 'source "$0"; with_sudo env', ROOT / "scripts/common.bash"]
    ran = subprocess.run(argv, env={"PATH": os.defpath, **env}, capture_output=True, text=True, check=True)
    seen = dict(line.split("=", 1) for line in ran.stdout.splitlines() if "=" in line)
    assert {name: seen[name] for name in env} == env
    assert (seen["https_proxy"], seen["no_proxy"]) == (env["HTTPS_PROXY"], "a,b")
    assert "bob" not in seen["SUDO_COMMAND"]
