import signal
import subprocess
import sys
from pathlib import Path

import pytest
from omnia_guest.builder.rootfs import elements
from omnia_guest.core import wait
from omnia_guest.core.findings import Failure
from omnia_guest.profiles import catalog


def element(parent, contents, name="site"):
    for path, text in contents.items():
        (parent / name / path).parent.mkdir(parents=True, exist_ok=True)
        (parent / name / path).write_bytes(text.encode())
    return parent / name


def root_element(parent, script):
    hook = f'#!/bin/bash\nset -e\ncd "$TARGET_ROOT"\nmkdir -p etc proc dev tmp root var/log\n{script}\n'
    return element(parent, {"element-provides": "operating-system\n", "root.d/10-make": hook})


def test_the_digest_follows_content_and_execute_bits_but_not_the_umask(tmp_path):
    folder = element(tmp_path, {"static/etc/a": "1"})
    first = elements.read(folder).sha256
    (folder / "static/etc/a").chmod(0o600)
    assert elements.read(folder).sha256 == first
    (folder / "static/etc/a").chmod(0o700)
    assert elements.read(folder).sha256 != first


def test_files_saved_on_windows_read_like_clean_ones(tmp_path):
    clean = {"install.d/60-site": "#!/bin/sh\ntrue\n", "package-installs.yaml": "htop:\njq:\n"}
    saved = {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in clean.items()}
    source = elements.read(element(tmp_path, saved))
    assert source.packages() == ["htop", "jq"]
    assert source.files["install.d/60-site"] == (b"#!/bin/sh\ntrue\n", True)


@pytest.mark.parametrize(
    ("name", "contents", "said"),
    [
        ("omnia-boot", {"static/a": ""}, "already is an element"),
        ("my site", {"static/a": ""}, "not an element"),
        ("site", {"other/install.d/10-a": "#!/bin/sh"}, "would add nothing"),
        ("site", {"install.d/60-site.sh": "#!/bin/sh"}, "would skip the hook"),
        ("site", {"package-installs.yaml": "- htop"}, "not a list of packages"),
        ("site", {"package-installs.yaml": "--purge:"}, "not a plain package name"),
        ("site", {"package-installs.yaml": "htop: {uninstall: true}"}, "not a plain package name"),
    ],
)
def test_a_wrong_element_is_refused(tmp_path, name, contents, said):
    with pytest.raises(Failure, match=said):
        elements.of_site([element(tmp_path, contents, name)])[0].packages()


def test_the_agent_blocks_what_the_profile_says():
    (drop_in,) = (elements.BUNDLED / "omnia-agent").rglob("*.conf")
    blocked = drop_in.read_text().partition("--block-rpcs=")[2].strip().split(",")
    assert sorted(blocked) == sorted(catalog.profile().guest_agent.blocked_commands)


def test_hooks_see_no_network_and_nothing_of_the_hosts_name_umask_or_clock(tmp_path):
    folder = root_element(
        tmp_path, "echo $(uname -n) $(umask) $(tail -n +3 /proc/net/dev | grep -o '.*:') >seen"
    )
    (tmp_path / "odd: $name").mkdir()
    tree = elements.run([elements.read(folder)], ["site"], tmp_path / "odd: $name", 1000, {})
    assert (tree / "seen").read_text().split()[:3] == ["omnia-guest", "0022", "lo:"]
    assert "eth" not in (tree / "seen").read_text()
    assert (tree / "seen").stat().st_mtime == 1000


def test_no_hook_can_write_the_hosts_proxy_or_ca_into_the_disk(tmp_path, monkeypatch):
    for name in ("http_proxy", "HTTPS_PROXY", "all_proxy", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.setenv(name, "of-the-company")
    (tmp_path / "work").mkdir()
    source = elements.read(root_element(tmp_path, "env >seen"))
    seen = (elements.run([source], ["site"], tmp_path / "work", 1000, {}) / "seen").read_text()
    assert "SOURCE_DATE_EPOCH" in seen and "of-the-company" not in seen


def test_a_failing_hook_is_reported_with_its_own_words(tmp_path):
    folder = root_element(tmp_path, "echo no such certificate >&2; false")
    (tmp_path / "work").mkdir()
    with pytest.raises(Failure, match="no such certificate"):
        elements.run([elements.read(folder)], ["site"], tmp_path / "work", 1000, {})


def test_kill_9_leaves_no_mount_and_no_process(tmp_path):
    marker = tmp_path / "running"
    folder = root_element(tmp_path, f"mount -t tmpfs x tmp; exec 7>{marker}; flock 7; echo >&7; sleep 600")
    code = (
        "import sys; from pathlib import Path; from omnia_guest.builder.rootfs import elements as e;"
        "e.run([e.read(Path(sys.argv[1]))], ['site'], Path(sys.argv[2]), 1, {})"
    )

    def hook_has_ended():
        return subprocess.run(["flock", "--nonblock", marker, "true"]).returncode == 0

    with subprocess.Popen([sys.executable, "-c", code, folder, tmp_path]) as build:
        assert wait.until(lambda: marker.exists() and marker.read_text(), timeout=120, interval=0.1)
        assert not hook_has_ended()
        build.send_signal(signal.SIGKILL)
    assert wait.until(hook_has_ended, timeout=60, interval=0.1)
    assert str(tmp_path) not in Path("/proc/mounts").read_text()


def test_files_of_macos_are_no_part_of_an_element(tmp_path):
    (tmp_path / "site/install.d").mkdir(parents=True)
    (tmp_path / "site/install.d/60-site").write_text("#!/bin/sh\n")
    clean = elements.read(tmp_path / "site")
    for name in (".DS_Store", "install.d/._60-site"):
        (tmp_path / "site" / name).write_bytes(b"\0\5\26\7")
    assert elements.read(tmp_path / "site") == clean
