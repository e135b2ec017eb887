"""Read artifacts where they are published, and keep checked copies until the rollout is accepted."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import requests

from ..core import files
from ..core.findings import Failure, Finding, Stage
from ..core.text import MIB
from ..core.wait import Deadline
from .manifest import Artifact, BootFile, Change, Package

DOWNLOAD_SECONDS = 3600
_RESTORE = "Put the signed file back, or sign the manifest again if the change is meant."


@dataclass(frozen=True)
class Origin:
    """Packages lie beside the manifest. Boot files are read from the URL that the nodes will boot."""

    folder: Path
    ca: Path | None = None

    def digest(self, artifact: Artifact, copy: Path | None = None) -> str:
        sha = hashlib.sha256()
        with (copy or Path("/dev/null")).open("wb") as file:
            for chunk in self._chunks(artifact):
                sha.update(chunk)
                file.write(chunk)
        return sha.hexdigest()

    def check(self, artifact: Artifact, expected: str, copy: Path | None = None) -> None:
        if (found := self.digest(artifact, copy)) != expected:
            message = f"{artifact.location} is not the file that the manifest pins."
            field = artifact.location
            raise Failure(
                Finding(Stage.ARTIFACT, message, _RESTORE, field=field, expected=expected, found=found)
            )

    def _chunks(self, artifact: Artifact) -> Iterator[bytes]:
        try:
            if isinstance(artifact, Package):
                with (self.folder / artifact.file).open("rb") as file:
                    yield from iter(lambda: file.read(MIB), b"")
            else:
                yield from self._download(artifact.url)
        except OSError as error:  # the errors of requests are OSErrors too
            message = f"Cannot read the artifact {artifact.location}: {error.strerror or error}."
            fix = "Put it where the manifest says. Update and rollback artifacts are both needed."
            raise Failure(Finding(Stage.ARTIFACT, message, fix, field=artifact.location)) from None

    def _download(self, url: str) -> Iterator[bytes]:
        deadline = Deadline(DOWNLOAD_SECONDS)
        with requests.get(url, stream=True, timeout=60, verify=str(self.ca) if self.ca else True) as response:
            response.raise_for_status()
            for chunk in response.iter_content(MIB):
                if deadline.passed:
                    raise OSError(f"it took over {DOWNLOAD_SECONDS} s")
                yield chunk


@dataclass(frozen=True)
class Keep:
    """Packages are installed from these copies, so a later change at the origin cannot reach a node."""

    folder: Path
    origin: Origin
    digests: Mapping[str, str]  # signed, by location

    def path(self, artifact: Artifact) -> Path:
        suffix = Path(artifact.file).suffix if isinstance(artifact, Package) else ""
        return self.folder / f"{self.digests[artifact.location]}{suffix}"

    def verify(
        self, changes: Iterable[Change], *, only_rollback: bool = False, keep: bool = True
    ) -> list[Finding]:
        """Check each artifact once. With `keep`, copy the packages and rollback files not kept yet."""
        wanted: dict[Artifact, bool] = {}
        for change in changes:
            for artifact in [] if only_rollback else change.update.artifacts:
                wanted.setdefault(artifact, isinstance(artifact, Package))
            wanted |= dict.fromkeys(change.towards("source").artifacts, True)
        findings = []
        for artifact, worth_keeping in wanted.items():
            try:
                self._verify(artifact, keep and worth_keeping)
            except Failure as failure:
                findings += failure.findings
        return findings

    def _verify(self, artifact: Artifact, keep: bool) -> None:
        kept, expected = self.path(artifact), self.digests[artifact.location]
        if not kept.exists() and keep:
            with files.scratch(self.folder) as scratch:
                self.origin.check(artifact, expected, scratch / "copy")
                files.sync(scratch / "copy")
                (scratch / "copy").replace(kept)
        elif kept.exists() and files.sha256(kept) != expected:
            message = f"The kept copy of {artifact.location} has changed."
            fix = f"Find out why. Then delete {kept}; it is copied again from its origin."
            raise Failure(Finding(Stage.ARTIFACT, message, fix, field=artifact.location))
        elif not kept.exists() or isinstance(artifact, BootFile):
            self.origin.check(artifact, expected)
