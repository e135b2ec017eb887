"""What a compatibility profile and a functional group state."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PositiveInt, StringConstraints

from ..core.documents import Model


def _one_word(text: str) -> str:
    if len(text.split()) > 1:
        raise ValueError("write one word, and a comma between two")
    return text


Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_-]{0,62}$")]
Version = Annotated[str, Field(pattern=r"^\d+\.\d+\.\d+$")]
# Facts are in lower case, so a profile that said Q35 would refuse every VM.
Word = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True), AfterValidator(_one_word)]
Choices = Annotated[list[Word], Field(min_length=1)]


class OperatingSystem(Model):
    id: Word
    version: str


class Firmware(Model):
    mode: Literal["uefi", "bios"]
    secure_boot: Annotated[list[bool], Field(min_length=1)]


class Controllers(Model):
    disk: Choices
    nic: Choices


class Cpu(Model):
    level: str
    flags: list[Word]  # as /proc/cpuinfo spells them


class Datasource(Model):
    types: Choices
    buses: Choices


class GuestAgent(Model):
    required: bool
    blocked_commands: list[Annotated[str, AfterValidator(_one_word)]]


class Profile(Model):
    format: Literal[1]
    name: Name
    version: Version
    description: str
    os: OperatingSystem
    architecture: Word
    firmware: Firmware
    machine_types: Choices
    controllers: Controllers
    cpu: Cpu
    datasource: Datasource
    guest_agent: GuestAgent

    @property
    def label(self) -> str:
        return f"{self.name}-{self.version}"


class Sizes(Model):
    vcpus: PositiveInt
    memory_mib: PositiveInt
    disk_gib: PositiveInt


class Group(Model):
    format: Literal[1]
    name: Name
    title: str
    node_counts: list[PositiveInt]  # none: any number
    minimum: Sizes
    recommended: Sizes
    statements: list[str] = Field(default_factory=list)  # each of the group's records repeats them
