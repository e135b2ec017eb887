"""The pytest fixtures `guests` and `kubeconfig`, for the tests of a user's own suite."""

import json
import os
import shlex
import subprocess
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

import pytest

from ...core.secrets import redact
from ..scenarios.scenario import ADMIN_CONF
from .own import GUESTS

_BROKEN_OFF = pytest.StashKey[bool]()


@dataclass(frozen=True)
class Guest:
    name: str
    address: str
    ssh: list[str]  # the words that log in; a command may follow
    patience: float = 1  # by which emulation stretches each limit

    def run(
        self, script: str, *, input: str = "", check: bool = True, seconds: float = 60
    ) -> subprocess.CompletedProcess[str]:
        """As root, with bash."""
        command = f"sudo env KUBECONFIG={ADMIN_CONF} bash -e -o pipefail -c {shlex.quote(script)}"
        ran = subprocess.run(
            [*self.ssh, command],
            input=input,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds * self.patience,
        )
        if check and ran.returncode:
            pytest.fail(f"{self.name}: it exited with {ran.returncode}: {redact(ran.stderr).strip()[-1000:]}")
        return ran


@pytest.fixture(scope="session")
def guests() -> list[Guest]:
    lab = json.loads(Path(os.environ[GUESTS]).read_text(encoding="utf-8"))
    return [Guest(**each, patience=lab["patience"]) for each in lab["guests"]]


@pytest.fixture(scope="session")
def kubeconfig(guests: list[Guest], tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The administrator's, for the cluster's virtual address."""
    if (ran := guests[0].run(f"cat {ADMIN_CONF}", check=False)).returncode:
        pytest.fail("There is no cluster: put the check `configure` before this one.")
    (path := tmp_path_factory.mktemp("cluster") / "kubeconfig").write_text(ran.stdout, encoding="utf-8")
    return path


@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session: pytest.Session) -> Generator[None, object, object]:
    session.stash[_BROKEN_OFF] = True
    result = yield
    session.stash[_BROKEN_OFF] = False
    return result


def pytest_sessionfinish(session: pytest.Session) -> None:
    """`pytest.exit` may give the code 0, though tests were left."""
    if session.stash.get(_BROKEN_OFF, False) and not session.exitstatus:
        session.exitstatus = pytest.ExitCode.INTERRUPTED
