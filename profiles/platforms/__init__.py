"""What a guest meets on each hypervisor. The hand-off page, the docs and the lab all read these files."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ...core import documents
from ...core.documents import Model
from ...core.findings import Failure, Finding, Stage
from ..model import Name

Sentence = Annotated[str, Field(min_length=1)]
_HERE = Path(__file__).parent


class Answers(Model):
    user_data: Sentence
    ssh_keys: Sentence
    network: Sentence
    hostname: Sentence
    console: Sentence
    check_in: Sentence
    agent: Sentence
    upload: Sentence


class Shape(Model):
    """The VM that we advise on a platform, spelled as in a profile."""

    firmware: Literal["uefi", "bios"]
    secure_boot: bool
    machine: str
    disk_controller: str
    nic_model: str
    seed_bus: str
    guest_agent: bool
    dhcp: bool
    smbios: dict[Literal["manufacturer", "product"], str] = Field(default_factory=dict)


class Platform(Model):
    format: Literal[1]
    name: Name
    title: Sentence
    profile: Name
    seed_format: Literal["nocloud", "configdrive"]
    image_formats: Annotated[list[Literal["qcow2", "raw"]], Field(min_length=1)]
    cpu_type: Sentence  # in the platform's own words
    extra_cpu_flags: list[str] = Field(default_factory=list)  # what that type surely has beyond the profile
    hardware: Shape
    answers: Answers
    quirks: list[Sentence]

    @property
    def look_alike(self) -> str:
        """The platform of records of its imitation, which must never pass for the real one's."""
        return f"{self.name}-look-alike"

    def questions(self) -> list[tuple[str, str]]:
        """Each question's label and answer, in the order that pages show them."""
        answers = self.answers
        return [
            ("User data", answers.user_data),
            ("SSH keys", answers.ssh_keys),
            ("Network", answers.network),
            ("Hostname", answers.hostname),
            ("Console", answers.console),
            ("Boot check-in", answers.check_in),
            ("Agent", answers.agent),
            ("Image format", " or ".join(self.image_formats)),
            ("Upload", answers.upload),
        ]


def names() -> list[str]:
    return sorted(path.stem for path in _HERE.glob("*.yml"))


def load(name: str) -> Platform:
    if name not in names():
        fix = f"Name one of: {', '.join(names())}."
        raise Failure(Finding(Stage.INPUT, f"There is no platform {name!r}.", fix, field="platform"))
    return documents.load(_HERE / f"{name}.yml", Platform)


def every() -> list[Platform]:
    return [load(name) for name in names()]
