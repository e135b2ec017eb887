"""The one way to run skopeo: with the user's logins, the host's CAs and proxies, and a site's registry CA."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import files, network, process
from ..secrets import Url

# Where `skopeo login` and `podman login` keep credentials.
_LOGIN = ("REGISTRY_AUTH_FILE", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "DOCKER_CONFIG")


@dataclass(frozen=True)
class Skopeo:
    work: Path  # a scratch folder
    ca: str | bytes | None = None
    auth_file: Path | None = None
    tied: bool = False

    def run(self, verb: str, *words: str, verify: bool | None, **how: Any) -> process.Completed:
        """With no `verify`, the host's registries.conf decides. Other keywords go to `process.run`."""
        side = "" if verb != "copy" else "dest-" if words[-1].startswith("docker:") else "src-"
        flags = [] if verify is None else [f"--{side}tls-verify={verify}".lower()]
        flags += [f"--authfile={self.auth_file}"] if self.auth_file else []
        if self.ca is not None:
            files.write(self.work / "certificates/ca.crt", self.ca)
            flags.append(f"--{side}cert-dir={self.work.absolute()}/certificates")
        env = {name: os.environ[name] for name in _LOGIN if name in os.environ}
        if remote := [word.removeprefix("docker://") for word in words if word.startswith("docker://")]:
            env |= self._network(remote)
        argv = [*(process.TIED if self.tied else ()), "skopeo", verb, *flags, *words]
        return process.run(argv, env=env, **how)

    def _network(self, references: list[str]) -> dict[str, str]:
        trusted = self.work.absolute() / "authorities/host.pem"
        files.write(trusted, network.authorities())
        store = {"SSL_CERT_FILE": str(trusted), "SSL_CERT_DIR": str(trusted.parent)}
        return store | network.proxy_variables(*(Url(f"https://{each}") for each in references))
