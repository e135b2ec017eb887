"""Small signed candidates and releases, and a way to run the commands, for every test folder."""

import io
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

from omnia_guest.core import files, logs
from omnia_guest.evidence import layout, publish
from omnia_guest.evidence.signing import bundle, keys
from omnia_guest.evidence.signing.trust import Trust
from omnia_guest.evidence.statements import provenance, record
from omnia_guest.profiles import catalog

BUILD_ID = "b" * 64
# A real release and its public key, for the tests that need one.
RELEASE = Path(os.environ.get("OMNIA_GUEST_TEST_RELEASE", "dist/latest")).resolve()
KEY = Path(os.environ.get("OMNIA_GUEST_TEST_KEY", ".keys/release.pub")).resolve()


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def errors(self):
        return [finding for finding in self.json["findings"] if finding["severity"] == "error"]


def run_cli(program, *arguments):
    """Run omnia-guest, omnia-release or omnia-rollout in this process: run_cli("guest", "verify", ...)."""
    main = import_module(f"omnia_guest.cli.{program}.main").main
    logs.keep_under(None)
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        code = main([str(each) for each in arguments])
    return Ran(code, out.getvalue(), err.getvalue())


def killed_at(call, program, *arguments):
    """Run a command in a process that gets SIGKILL at its first `os.CALL`."""
    code = (
        f"import os; from omnia_guest.cli.{program}.main import main\n"
        f"os.{call} = lambda *_, **__: os.kill(os.getpid(), 9)\nmain()"
    )
    assert subprocess.run([sys.executable, "-c", code, *arguments], timeout=120).returncode == -9


def make_candidate(
    folder, signer, version="1.0.0", build_id=BUILD_ID, kubernetes_version="1.34.3", fill=None
):
    """A candidate whose disks are a few bytes of text. `fill(folder)` may add files before it is signed."""
    for name in (layout.qcow2(version), layout.raw(version), layout.SEED):
        files.write(folder / name, f"stand-in for {name}\n")
    files.write_json(folder / layout.LOCK, {"format": 1})
    files.write_json(
        folder / layout.INSPECTION, {"disk_sha256": files.sha256(folder / layout.qcow2(version))}
    )
    catalog.export(folder / layout.PROFILES)
    if fill:
        fill(folder)
    build = provenance.Build(
        version, build_id, catalog.DEFAULT_PROFILE, kubernetes_version, datetime.now(UTC), [], {}
    )
    provenance.write(folder, build, signer)
    return folder


def add_record(candidate, signer, **changes):
    profile, group = catalog.profile(), catalog.group()
    (disk,) = candidate.glob("*.qcow2")
    built = bundle.read_unverified(candidate / layout.PROVENANCE).predicate
    values = {
        "platform": "libvirt",
        "profile": profile.name,
        "profile_version": profile.version,
        "profile_sha256": files.sha256(candidate / layout.profile_file(profile.name)),
        "group": group.name,
        "disk_sha256": files.sha256(disk),
        "build_id": built["buildDefinition"]["internalParameters"]["buildId"],
        "verdict": "qualified",
        "suite": "smoke",
        "accelerator": "tcg",
        "provider": "fixture",
        "untested": [],
        "scenarios": [{"name": "fixture", "result": "passed", "seconds": 1}],
        "checks": [{"name": "fixture", "scenario": "fixture", "result": "passed"}],
        "statements": group.statements,
        "started": datetime.now(UTC),
    }
    made = record.Record.model_validate(values | changes)
    record.write(candidate, made, signer)
    return made


def make_release(folder, version="1.0.0", **build):
    """Publish a development release under `folder`; return its path and the public key's."""
    signer = keys.development_signer(folder / "keys" / "release.key")
    candidate = make_candidate(folder / f"candidate-{version}", signer, version, **build)
    add_record(candidate, signer)
    release = publish.publish(candidate, folder / "dist", signer, Trust.of_key(signer.public))
    return release.folder, folder / "keys" / "release.pub"
