"""The local advisory database: OSV records, in the two archives that osv-scanner reads."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import IO

from ...core import events, files, paths
from ...core.findings import Failure, Finding, Stage
from ...core.secrets import Url
from ...core.text import MIB
from ...evidence.vulnerabilities import FLOORS, Database
from .. import download

# An archive holds every release of its ecosystem; we count the advisories of the one that we ship.
ARCHIVES = {ecosystem.partition(":")[0]: ecosystem for ecosystem in FLOORS}
LARGEST_RECORD = 16 * MIB
LARGEST_TOTAL = 16 * 1024 * MIB
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError)
_FIX = "Get it again whole: an all.zip of OSV, or a folder of those or of OSV records in JSON."


@dataclass(frozen=True)
class Record:
    id: str
    ecosystems: set[str]
    modified: datetime
    withdrawn: bool
    data: bytes


def default_folder() -> Path:
    return paths.state_dir() / "advisories"


def archive(folder: Path, name: str) -> Path:
    return folder / "osv-scanner" / name / "all.zip"


def held(folder: Path) -> dict[str, Path]:
    return {name: path for name in ARCHIVES if (path := archive(folder, name)).is_file()}


def fetch(url: str, folder: Path) -> list[Database]:
    """Nothing is replaced unless every archive has arrived whole."""
    with files.scratch(folder) as work:
        for name in ARCHIVES:
            with events.step(f"Download the {name} advisories"):
                fix = "Check --url. Across an air gap, use `omnia-release advisories import`."
                download.fetch(Url(url) / name / "all.zip", work / f"{name}.zip", fix=fix)
        return store([work / f"{name}.zip" for name in ARCHIVES], folder, Stage.ARTIFACT)


def store(sources: Sequence[Path], folder: Path, stage: Stage = Stage.INPUT) -> list[Database]:
    """Replace the archive of each ecosystem that the sources speak of. One bad record refuses them all."""
    with files.scratch(folder) as work, events.step("Check and store the advisories"):
        latest: dict[tuple[str, str], datetime] = {}
        for record in _records(sources, stage):
            for name in {each.partition(":")[0] for each in record.ecosystems} & set(ARCHIVES):
                latest[name, record.id] = max(record.modified, latest.get((name, record.id), record.modified))
        if not (names := {name for name, _ in latest}):
            message = f"{', '.join(map(str, sources))} holds no advisory for {' or '.join(ARCHIVES)}."
            raise Failure(Finding(stage, message, _FIX))
        with ExitStack() as stack:
            zips = {
                n: stack.enter_context(zipfile.ZipFile(work / n, "w", zipfile.ZIP_DEFLATED)) for n in names
            }
            for record in _records(sources, stage):
                for name in names:
                    if latest.get((name, record.id)) == record.modified:
                        del latest[name, record.id]
                        entry = zipfile.ZipInfo(f"{len(zips[name].filelist)}.json")
                        zips[name].writestr(entry, record.data, zipfile.ZIP_DEFLATED, 1)
        for name in names:
            files.sync(work / name)
            archive(folder, name).parent.mkdir(parents=True, exist_ok=True)
            (work / name).replace(archive(folder, name))
        return describe(folder)


def describe(folder: Path) -> list[Database]:
    found, horizon = [], datetime.now(UTC) + timedelta(days=1)
    for name, path in held(folder).items():
        own = (each for each in _records([path], Stage.ARTIFACT) if ARCHIVES[name] in each.ecosystems)
        dates = [each.modified for each in own if not each.withdrawn]
        # A date in the future would keep a database fresh for ever, and year 1 stands for "none".
        newest = max((each for each in dates if each.year > 1 and each < horizon), default=None)
        size, digest = path.stat().st_size, files.sha256(path)
        found.append(
            Database(ecosystem=ARCHIVES[name], advisories=len(dates), size=size, sha256=digest, newest=newest)
        )
    return found


def _records(sources: Sequence[Path], stage: Stage) -> Iterator[Record]:
    total = 0
    for source in sources:
        below = (path for path in source.rglob("*") if path.suffix in (".json", ".zip") and path.is_file())
        for path in sorted(below) if source.is_dir() else [source]:
            place = str(path)
            try:
                for place, file in _members(path):  # noqa: B007 (the error names it)
                    total += len(data := file.read(LARGEST_RECORD + 1))
                    if len(data) > LARGEST_RECORD or total > LARGEST_TOTAL:
                        raise ValueError(
                            f"it passes the limit of {LARGEST_RECORD // MIB} MiB a record, or 16 GiB"
                        )
                    yield _record(data)
            except (*_UNREADABLE, ValueError, TypeError, KeyError, AttributeError) as error:
                reason = f"it lacks {error}" if isinstance(error, KeyError) else error
                message = f"{place} is not OSV data, or is cut short: {reason}."
                raise Failure(Finding(stage, message, _FIX, file=str(path))) from None


def _members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if path.suffix == ".json":
        with path.open("rb") as file:
            yield str(path), file
        return
    with zipfile.ZipFile(path) as packed:
        for entry in packed.infolist():
            if entry.filename.endswith(".json") and not entry.filename.startswith("__MACOSX/"):
                with packed.open(entry) as member:
                    yield f"{entry.filename} in {path}", member


def _record(data: bytes) -> Record:
    text = data.decode(json.detect_encoding(data))  # osv-scanner reads only UTF-8 with no byte order mark
    content = json.loads(text)
    modified = datetime.fromisoformat(content["modified"])
    if modified.tzinfo is None:
        raise ValueError("its `modified` has no time zone")
    ecosystems = {each["package"]["ecosystem"] for each in content.get("affected") or [] if "package" in each}
    return Record(str(content["id"]), ecosystems, modified, "withdrawn" in content, text.encode())
