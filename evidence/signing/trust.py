"""Which keys may sign what. Trust always comes from outside the release."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...core import documents
from ...core.findings import Failure, Finding, Stage
from ...inventory.values import SitePath
from .keys import PublicKey, Signer, load_public

Role = Literal["build", "qualify", "release", "product", "validation"]


class TrustFile(documents.Model):
    format: Literal[1]
    roles: dict[Role, list[SitePath]]  # public key files, relative to the trust file


@dataclass(frozen=True)
class Trust:
    roles: Mapping[Role, list[PublicKey]]

    @classmethod
    def of_key(cls, key: PublicKey) -> "Trust":
        return cls({"build": [key], "qualify": [key], "release": [key]})

    def keys(self, role: Role) -> list[PublicKey]:
        return self.roles.get(role, [])

    def require(self, key: PublicKey, role: Role) -> None:
        """Refuse to sign what nobody could verify."""
        if key.hint not in {each.hint for each in self.keys(role)}:
            message = f"The signing key is not trusted for the role {role}."
            fix = "Sign with a key that the trust file gives that role."
            raise Failure(Finding(Stage.ARTIFACT, message, fix, field="key", expected=role))


def load_trust(*, key: Path | None, trust: Path | None) -> Trust:
    if key and not trust:
        return Trust.of_key(load_public(key))
    if trust and not key:
        roles = documents.load(trust, TrustFile).roles
        return Trust({role: [load_public(each) for each in roles[role]] for role in roles})
    fix = "Give either --key with the release's public key, or --trust with a trust file."
    raise Failure(Finding(Stage.INPUT, "Exactly one source of trust is needed.", fix, field="key"))


def trust_of_signer(signer: Signer, trust: Path | None) -> Trust:
    """With no trust file, the key that signs is the one that is trusted."""
    return load_trust(key=None, trust=trust) if trust else Trust.of_key(signer.public)
