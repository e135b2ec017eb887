"""The update manifest: what each node and the OIM pair get, and how each goes back."""

from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, model_validator

from ...core.documents import Key, Model
from ...core.secrets import redact
from ...inventory.values import Digest, OneOrMore
from .values import Label, Ranges, Service, Several, shaped

Side = Literal["source", "target"]


SIGNED = {"signed": True}  # the context for a signed manifest, which a rollback may need whatever it holds


def _no_secret(text: str, info: ValidationInfo) -> str:
    if info.context != SIGNED and redact(text) != text:
        raise ValueError("this holds a credential, which would be signed and reach the journal")
    return text


Public = Annotated[str, AfterValidator(_no_secret)]


class Package(Model):
    name: Label
    version: Label  # as dpkg prints it; for RPM, version-release
    file: Annotated[str, shaped(r".*\.(deb|rpm)", "name a .deb or .rpm file")]  # relative to the manifest
    sha256: Digest | None = None  # `sign` pins it when left out

    @property
    def location(self) -> str:
        return self.file


class BootFile(Model):
    url: Annotated[Public, shaped(r"https?://\S+", "give the http or https URL that the nodes boot")]
    sha256: Digest | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, value: object) -> object:
        return {"url": value} if isinstance(value, str) else value

    @property
    def location(self) -> str:
        return self.url


Artifact = Package | BootFile


class Boot(Model):
    kernel: BootFile
    initrd: BootFile
    image: BootFile
    params: Public | None = None  # left out: each node keeps its own
    kernel_release: Label | None = None  # what `uname -r` must print


class Payload(Model):
    packages: OneOrMore[Package] = Field(default_factory=list)
    remove: Several[Label] = Field(default_factory=list)
    boot: Boot | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.versions) == bool(self.boot):
            raise ValueError("give either `packages` and `remove`, or `boot`")
        if len(self.versions) != len(self.packages) + len(self.remove):
            raise ValueError("a package is named twice")
        return self

    @property
    def versions(self) -> dict[str, str | None]:
        """Each package's version afterwards; None where it is absent."""
        return {**dict.fromkeys(self.remove), **{each.name: each.version for each in self.packages}}

    @property
    def artifacts(self) -> list[Artifact]:
        return [self.boot.kernel, self.boot.initrd, self.boot.image] if self.boot else [*self.packages]

    def describe(self) -> str:
        if self.boot:
            return f"boot {self.boot.image.url}"
        return ", ".join(f"{name} {version or 'removed'}" for name, version in self.versions.items())


class Change(Model):
    update: Payload
    rollback: Payload | None = None  # optional only so that its absence is reported as an artifact's
    restart: Several[Service] = Field(default_factory=list)  # services, after packages
    becomes: Label | None = None  # the functional group's new name, where an OS upgrade changes it

    def towards(self, side: Side) -> Payload:
        payload = self.update if side == "target" else self.rollback
        assert payload, "a manifest with no rollback is never signed or opened"
        return payload


class Migration(Model):
    to: Label
    command: Public | None = None  # run on the active OIM after convergence; left out if the packages migrate
    irreversible: bool = False


class SharedState(Model):
    source_reads: Annotated[Several[Label], Field(min_length=1)]
    target_reads: Annotated[Several[Label], Field(min_length=1)]
    migration: Migration | None = None

    def reads(self, side: Side) -> list[str]:
        return self.target_reads if side == "target" else self.source_reads


class Manifest(Model):
    format: Literal[1] = 1
    name: Label
    source: Label
    target: Label
    state: SharedState | None = None
    oim: Change | None = None
    groups: dict[str, Change] = Field(default_factory=dict)  # by functional group
    nodes: dict[Ranges, Change] = Field(default_factory=dict)  # these come before their group's

    def version(self, side: Side) -> str:
        return self.target if side == "target" else self.source

    @property
    def migration(self) -> Migration | None:
        return self.state.migration if self.state else None

    @property
    def irreversible(self) -> bool:
        return bool(self.migration and self.migration.irreversible)

    def change(self, entry: str) -> Change:
        """The change under a dotted key, such as `groups.slurm_node_x86_64`."""
        section, _, key = entry.partition(".")
        return (self.groups if section == "groups" else self.nodes)[key]

    def changes(self) -> Iterator[tuple[tuple[Key, ...], Change]]:
        if self.oim:
            yield ("oim",), self.oim
        yield from ((("groups", key), change) for key, change in self.groups.items())
        yield from ((("nodes", key), change) for key, change in self.nodes.items())


def faults(manifest: Manifest) -> Iterator[tuple[tuple[Key, ...], str, str]]:
    """What makes this an unsupported path: the place, the message and the fix."""
    if manifest.source == manifest.target:
        yield ("target",), "The source and the target are the same version.", "Correct one of them."
    if not any(manifest.changes()):
        yield (), "The manifest changes nothing.", "Add `oim`, `groups` or `nodes`."
    for at, change in manifest.changes():
        update, back = change.update, change.rollback
        if not back or bool(back.boot) != bool(update.boot):
            kind = "boot" if update.boot else "packages"
            yield at, "The rollback artifacts are missing.", f"Add `rollback` with its `{kind}`."
        elif odd := sorted(update.versions.keys() ^ back.versions.keys()):
            fix = "Name each package on both sides; list it under `remove` where it is absent."
            yield at, f"The update and its rollback do not both cover {', '.join(odd)}.", fix
    if manifest.oim and manifest.oim.update.boot:
        yield ("oim",), "An OIM is updated with packages, not boot assignments.", "Use `packages`."
    if manifest.oim and not manifest.state:
        yield ("oim",), "An OIM update must say which state versions each side reads.", "Add `state`."
    if manifest.state:
        yield from _state_faults(manifest.state)


def _state_faults(state: SharedState) -> Iterator[tuple[tuple[Key, ...], str, str]]:
    if not set(state.source_reads) & set(state.target_reads):
        message = "No state version is read by both sides, so the two cannot run as a pair."
        yield ("state",), message, "Upgrade through a version that reads both."
    if not (migration := state.migration):
        return
    at = ("state", "migration")
    if migration.to not in state.target_reads:
        yield at, f"The target does not read state {migration.to}.", "Correct `to` or `target_reads`."
    if migration.to not in state.source_reads and not migration.irreversible:
        message = f"The source does not read state {migration.to}, so this migration is irreversible."
        yield at, message, "Flag it with `irreversible: true`."
    if migration.to in state.source_reads and migration.irreversible:
        message = f"The migration is flagged irreversible, yet the source reads state {migration.to}."
        yield at, message, "Correct `irreversible` or `source_reads`."
