"""Ask a service behind the OIM's gateway, which restarts on a timer and whose tokens expire."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import requests

from ..core import events, network, process, secrets
from ..core.findings import Failure, Stage
from ..core.text import read_text
from ..core.wait import Deadline

T = TypeVar("T")
_LONGEST_PAUSE = 5
_renewed: dict[str, str] = {}  # the last token of each command


class Denied(network.Unavailable):
    """We have no token that the service takes."""


class Absent(network.Unavailable):
    """The path leads to no service. HAProxy says so with a 503, as it does of a service that is down."""


@dataclass(frozen=True)
class Gateway:
    ca: Path | None = None
    token_file: Path | None = None
    token_command: str | None = None

    def ask(
        self, method: str, url: secrets.Url, body: object = None, seconds: float = 60
    ) -> requests.Response:
        """One try, and one more with a new token. Any answer but a success is raised."""
        for renew in (False, True):
            token = self.renew() if renew else self._token()
            headers = {"Authorization": f"Bearer {token}"} if token else {}
            response = network.request(method, url, ca=self.ca, headers=headers, json=body, timeout=seconds)
            if not ((denied := response.status_code in (401, 403)) and self.token_command):
                break
        if 200 <= response.status_code < 300:
            return response
        said = f"{method} {url.path} gave {response.status_code} {response.reason}"
        if denied:  # a service that has just restarted may not know the new signing key yet
            raise Denied(said, may_pass=bool(self.token_command))
        passing = network.refusal(response).may_pass
        kind = Absent if response.status_code in (404, 503) else network.Unavailable
        raise kind(
            said if passing else f"{said} {secrets.redact(response.text)[:300]}".strip(), may_pass=passing
        )

    def renew(self) -> str:
        command = self.token_command or ""
        try:
            ran = process.run(
                ["sh"], input=command, stage=Stage.ROLLOUT, timeout=120, env=agent(), check=False
            )
        except Failure:
            raise Denied("token_command did not finish in 120 s") from None
        if ran.returncode:
            raise Denied(
                f"token_command exited with {ran.returncode}: {secrets.redact(ran.stderr).strip()[-300:]}",
                may_pass=True,
            )
        _renewed[command] = secrets.register("".join(ran.stdout.split()[-1:]))
        return self._token()

    def _token(self) -> str:
        """A command that prints nothing has renewed the file."""
        if token := _renewed.get(self.token_command or ""):
            return token
        if not self.token_file or (self.token_command and not self.token_file.exists()):
            return ""
        return secrets.register(read_text(self.token_file).strip())


def patiently(action: Callable[[], T], seconds: float) -> T:
    """Try again after each fault that may pass, until the time is up."""
    deadline, pause = Deadline(seconds), 0.1
    while True:
        try:
            return action()
        except network.Unavailable as error:
            if not error.may_pass or deadline.passed:
                raise
            events.note(secrets.redact(f"OpenCHAMI is asked again after: {error}"))
        time.sleep(min(pause := min(2 * pause, _LONGEST_PAUSE), deadline.left))


def agent() -> dict[str, str]:
    """What ssh needs for a login whose key is in no file. The site's own commands may use ssh too."""
    return {name: os.environ[name] for name in ("SSH_AUTH_SOCK", "KRB5CCNAME") if name in os.environ}
