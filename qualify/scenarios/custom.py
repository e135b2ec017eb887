"""A suite of a user's own: its file, the files beside it, and the archive that a record keeps of them."""

import hashlib
import io
import os
import re
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, field_validator

from ...core import documents, files, process
from ...core.documents import Key, Model
from ...core.findings import Failure, Finding, Stage, raise_on_errors
from ...core.text import MIB
from ...evidence.statements.record import Custom
from ...inventory.values import OneOrMore, also
from ...profiles import catalog
from . import suites
from .hardware import Hardware
from .scenario import OwnCheck, Scenario

ARCHIVE = "suite.tar"  # in the record's folder
MOST_FILES, MOST_BYTES = 200, 8 * MIB
# Our checks that suit any sound guest, and those of which one must come before each.
_BOOTED = [*suites.BOOTED[1:], *suites.SCOPE, *suites.AFTERWARDS]
_BOOTED += ["clones-differ", "confined", "no-reset", "platform", "validate", "configure", "agent-restricted"]
FOLLOWS: dict[str, tuple[str, ...]] = {
    "boot": (),
    **dict.fromkeys(_BOOTED, ("boot",)),
    **dict.fromkeys(("hardware-as-declared", "check-vm"), ("validate", "configure")),
    **dict.fromkeys(("cis", "link-cut", "api-broken"), ("configure",)),
    "link-restored": ("link-cut",),
    "agent-unrestricted": ("agent-restricted",),
}
FEWEST_GUESTS = {"clones-differ": 2, "link-cut": 3, "api-broken": 3}
_PRIVATE_KEY = re.compile(rb"PRIVATE KEY-----|client-key-data:\s*[A-Za-z0-9+/]{40}")
_NAME = {"type": "string", "pattern": "^[a-z0-9][a-z0-9-]{0,23}$"}
_TESTS = re.compile(r"test_.*\.py|.*_test\.py")  # what pytest collects from a folder


def _name(text: str) -> str:
    if not re.fullmatch(_NAME["pattern"], text):
        raise ValueError("a name has up to 24 lower-case letters, digits and hyphens, and no hyphen first")
    return text


Name = Annotated[str, AfterValidator(_name), WithJsonSchema(_NAME)]


class CheckEntry(OwnCheck):
    """One of our checks is its name alone."""

    name: Name


_NameOrEntry = Annotated[
    CheckEntry, BeforeValidator(lambda each: {"name": each} if isinstance(each, str) else each), also(_NAME)
]


class ScenarioEntry(Model):
    name: Name
    summary: str = ""
    guests: Annotated[OneOrMore[Hardware], also({"type": "integer"})] = Field(
        default_factory=lambda: [suites.USUAL]
    )
    checks: Annotated[list[_NameOrEntry], Field(min_length=1, max_length=200)]

    @field_validator("guests", mode="before")
    @classmethod
    def _counted(cls, value: Any) -> Any:
        """A number stands for so many usual guests."""
        return [{}] * min(value, 9) if type(value) is int else value


class SuiteFile(Model):
    format: Literal[1] = 1
    name: Name
    scenarios: Annotated[list[ScenarioEntry], Field(min_length=1, max_length=100)]
    files: OneOrMore[str] = Field(default_factory=list)  # more files or folders that its tests need


@dataclass(frozen=True)
class Suite:
    name: str
    scenarios: list[Scenario]
    main: str = ""  # the suite's own file; none for one of ours
    contents: Mapping[str, bytes] | None = None  # read once: what is digested is what runs
    sized: bool = False  # it gives a guest's vCPUs, which the lab must then leave alone
    path: Path | None = field(default=None, compare=False)  # as the user named it

    @property
    def custom(self) -> Custom | None:
        if not self.contents:
            return None
        digests = {name: hashlib.sha256(data).hexdigest() for name, data in sorted(self.contents.items())}
        return Custom(file=self.main, files=digests)

    def archive(self) -> bytes:
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w") as tar:
            for name, data in sorted((self.contents or {}).items()):
                (entry := tarfile.TarInfo(name)).size = len(data)
                tar.addfile(entry, io.BytesIO(data))
        return packed.getvalue()


def choose(name: str, group: str = catalog.FIRST_GROUP) -> Suite:
    """One of ours by its name, or else a file."""
    if name in suites.suites() or not (os.path.lexists(name) or Path(name).suffix or "/" in name):
        return Suite(name, suites.suite(name, group))
    if group != catalog.FIRST_GROUP:
        message = "A suite's file does not go with --group: its guests are a control plane."
        raise Failure(Finding(Stage.INPUT, message, "Leave one of them out.", field="group"))
    return load(Path(name))


def load(path: Path) -> Suite:
    document = documents.read_yaml(path)
    parsed = document.parse(SuiteFile)
    faults = [document.finding(*fault) for fault in _faults(parsed)]
    contents = {path.name: path.read_bytes()}
    for at, name in _named_files(parsed):
        try:
            _gather(path.parent, name, contents)
            if at[-1] == "pytest":
                _require_tests(PurePosixPath(name), contents)
        except ValueError as error:
            faults.append(document.finding(at, f"{name} {error}.", "Name a file in the suite's own folder."))
    for name, data in contents.items():
        if key := _PRIVATE_KEY.search(data):
            message, line = (
                f"{name} holds a private key, which the record would publish.",
                data[: key.start()].count(b"\n"),
            )
            faults.append(
                Finding(
                    Stage.INPUT,
                    message,
                    "Take it out of the suite.",
                    file=str(path.parent / name),
                    line=line + 1,
                )
            )
    raise_on_errors([*faults, *_syntax_errors(path.parent, contents)])
    sized = any(
        "vcpus" in guest.model_fields_set
        for each in parsed.scenarios
        if "guests" in each.model_fields_set
        for guest in each.guests
    )
    scenarios = [_scenario(each) for each in parsed.scenarios]
    return Suite(parsed.name, scenarios, path.name, contents, sized, path)


def of_record(custom: Custom, archive: Path) -> Suite:
    """Only the files that the signed record names, and only with its digests."""
    fix = "Get the record again."
    with tempfile.TemporaryDirectory() as folder:
        try:
            with tarfile.open(archive, "r:") as tar:
                for name, digest in custom.files.items():
                    data = member.read(MOST_BYTES + 1) if (member := tar.extractfile(name)) else b""
                    if not _is_inside(name) or hashlib.sha256(data).hexdigest() != digest:
                        raise KeyError(name)
                    files.write(Path(folder, name), data)
            if custom.file not in custom.files:
                raise KeyError(custom.file)
        except (KeyError, OSError, tarfile.TarError):
            message = f"{archive} does not hold the suite that its record names."
            raise Failure(Finding(Stage.ARTIFACT, message, fix, file=str(archive))) from None
        return replace(load(Path(folder, custom.file)), path=Path(custom.file))  # this folder will be gone


def _scenario(entry: ScenarioEntry) -> Scenario:
    own = {each.name: OwnCheck(**each.model_dump(exclude={"name"})) for each in entry.checks if each.is_code}
    guests = [suites.USUAL.but(**each.model_dump(exclude_unset=True)) for each in entry.guests]
    checks = [each.name for each in entry.checks]
    return Scenario(name=entry.name, summary=entry.summary, guests=guests, checks=checks, own=own)


_Fault = tuple[tuple[Key, ...], str, str]


def _faults(suite: SuiteFile) -> Iterator[_Fault]:
    if suite.name in suites.suites():
        yield ("name",), f"{suite.name} is the name of one of our suites.", "Choose another."
    counts = catalog.group().node_counts
    for number, entry in enumerate(suite.scenarios):
        at = ("scenarios", number)
        if entry.name in (each.name for each in suite.scenarios[:number]):
            yield (*at, "name"), f"Two scenarios are named {entry.name}.", "Rename one."
        if len(entry.guests) not in counts:
            fix = f"Give {' or '.join(map(str, counts))}."
            yield (*at, "guests"), "A control plane cannot have this number of guests.", fix
            continue
        guests = _scenario(entry).guests
        for index, guest in enumerate(guests):
            for key, message in _cannot_boot(guest, guests):
                yield (*at, "guests", index, key), message, "Change it, or leave it out."
        for index, check in enumerate(entry.checks):
            if fault := _misplaced(check, [each.name for each in entry.checks[:index]], guests):
                yield (*at, "checks", index), *fault


def _cannot_boot(guest: Hardware, every: list[Hardware]) -> Iterator[tuple[str, str]]:
    if guest.seed in ("none", "release"):
        yield "seed", "With this seed nobody can log in, so no check could run."
    if guest.firmware != "uefi":
        yield "firmware", "The disk starts only with UEFI."
    if guest.secure_boot and guest.machine != "q35":
        yield "secure_boot", "Secure Boot needs q35."
    for key, least in (("memory_mib", 256), ("disk_gib", 8), ("vcpus", 2)):
        if getattr(guest, key) < least:
            yield key, f"A guest of the lab needs a {key} of at least {least}."
    if odd := [flag for flag in guest.cpu_flags if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]*", flag)]:
        yield "cpu_flags", f"{odd[0]!r} is not the name of a CPU flag, such as avx2."
    if guest.seed_bus == "ide" and guest.machine == "q35":
        yield "seed_bus", "q35 has no IDE bus."
    if guest.seed == "nocloud-late":
        yield "seed", "Only our own scenario late-seed can attach a seed late."
    for key in ("datasource", "dhcp"):
        if getattr(guest, key) != getattr(every[0], key):
            yield (
                key.replace("datasource", "seed"),
                f"The guests of one scenario share one site, and so one {key}.",
            )


def _misplaced(check: CheckEntry, before: list[str], guests: list[Hardware]) -> tuple[str, str] | None:
    name, hostnames = check.name, [f"kcp{number + 1}" for number in range(len(guests))]
    ours = {each for scenario in suites.every_scenario().values() for each in scenario.checks} | set(FOLLOWS)
    needs = ("boot",) if check.is_code else FOLLOWS.get(name, ())
    least = FEWEST_GUESTS.get(name, 1)
    slip = _bash_slip(check)
    faults = [
        (name in before, f"{name} is in this scenario twice.", "Remove one, or rename it."),
        (slip, f"The script of {name} is not bash: {slip}", "Correct it."),
        (
            "::" in (check.pytest or ""),
            "`pytest` takes a file or a folder, and no single test.",
            "Remove from `::` on.",
        ),
        (check.run and check.pytest, f"{name} has both `run` and `pytest`.", "Make two checks of it."),
        (check.is_code and name in ours, f"{name} is the name of one of our checks.", "Choose another."),
        (
            not check.is_code and name not in FOLLOWS,
            f"{name} is no check of ours that a suite can name.",
            f"Give it `run` or `pytest`, or name one of: {', '.join(sorted(FOLLOWS))}.",
        ),
        (
            not check.is_code and check.model_fields_set != {"name"},
            f"{name} is our check, and takes no settings.",
            "Write its name alone.",
        ),
        (check.guests and not check.run, "`guests` chooses where `run` runs.", "Remove it."),
        (
            set(check.guests) - set(hostnames),
            f"{name} names a guest that is not there.",
            f"Name {', '.join(hostnames)}.",
        ),
        (
            needs and not set(needs) & set(before),
            f"{name} needs {' or '.join(needs)} before it.",
            "Add that.",
        ),
        (len(guests) < least, f"{name} needs at least {least} guests.", "Write `guests: 3`."),
        (
            name.startswith("agent-") and name in FOLLOWS and not all(each.guest_agent for each in guests),
            f"{name} needs the guest agent.",
            "Give each guest `guest_agent: true`.",
        ),
    ]
    return next(((message, fix) for found, message, fix in faults if found), None)


def _bash_slip(check: OwnCheck) -> str:
    if not check.run:
        return ""
    ran = process.run(["bash", "-n"], input=check.script, stage=Stage.INPUT, timeout=60, check=False)
    return ran.stderr.split("\n")[0].split(": ", 2)[-1] if ran.returncode else ""


def _named_files(suite: SuiteFile) -> Iterator[tuple[tuple[Key, ...], str]]:
    yield from ((("files", index), name) for index, name in enumerate(suite.files))
    for number, entry in enumerate(suite.scenarios):
        for index, check in enumerate(entry.checks):
            if check.pytest and "::" not in check.pytest:
                yield ("scenarios", number, "checks", index, "pytest"), check.pytest


def _gather(folder: Path, name: str, contents: dict[str, bytes]) -> None:
    """A record is published, so a link must not bring in a file from elsewhere, such as a key."""
    if not _is_inside(name):
        raise ValueError("lies outside the suite's folder")
    pending = [folder / name]
    while pending:
        path = pending.pop()
        inside = path.relative_to(folder).as_posix()
        try:
            if not path.resolve(strict=True).is_relative_to(folder.resolve()) or (
                path.is_symlink() and path.is_dir()
            ):
                raise ValueError(f"leads through the link {inside}")
            if path.is_dir():
                pending += (each for each in path.iterdir() if not each.name.startswith((".", "__pycache__")))
            elif not path.is_file():
                raise ValueError(f"holds {inside}, which is not a plain file")
            elif inside not in contents:
                if (
                    len(contents) == MOST_FILES
                    or sum(map(len, contents.values())) + path.stat().st_size > MOST_BYTES
                ):
                    raise ValueError(f"takes the suite past {MOST_FILES} files or {MOST_BYTES // MIB} MiB")
                contents[inside] = path.read_bytes()
        except (OSError, RuntimeError) as error:
            raise ValueError(f"cannot be read: {getattr(error, 'strerror', error)}") from None


def _require_tests(named: PurePosixPath, contents: Mapping[str, bytes]) -> None:
    held = [path for path in map(PurePosixPath, contents) if path.is_relative_to(named)]
    if held == [named]:
        if named.suffix != ".py":
            raise ValueError("is no Python file")
    elif not any(_TESTS.fullmatch(path.name) for path in held):
        raise ValueError("holds no file named test_*.py or *_test.py")


def _is_inside(name: str) -> bool:
    return (
        bool(name) and "\0" not in name and not name.startswith("/") and ".." not in PurePosixPath(name).parts
    )


def _syntax_errors(folder: Path, contents: Mapping[str, bytes]) -> Iterator[Finding]:
    for name in (name for name in contents if name.endswith(".py")):
        try:
            compile(contents[name], name, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            message, line = f"{name} is not Python: {error}.", getattr(error, "lineno", None)
            yield Finding(Stage.INPUT, message, "Correct it.", file=str(folder / name), line=line)
