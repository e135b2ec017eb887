"""Read artifacts where they are published, and keep checked copies until the rollout is accepted."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ...core import files, network
from ...core.findings import Failure, Finding, Stage
from ...core.secrets import Url
from .manifest import Artifact, BootFile, Change, Package

DOWNLOAD_SECONDS = 3600
_SIZE_LIMIT = 64 * 1024**3
_RESTORE = "Put the signed file back, or sign the manifest again if the change is meant."


@dataclass(frozen=True)
class Origin:
    """Packages lie beside the manifest. Boot files are read from the URL that the nodes will boot."""

    folder: Path
    ca: Path | None = None

    def digest(self, artifact: Artifact, copy: Path | None = None) -> str:
        def take(pieces: Iterator[bytes]) -> str:
            sha = hashlib.sha256()
            with (copy or Path("/dev/null")).open("wb") as file:
                for piece in pieces:
                    sha.update(piece)
                    file.write(piece)
            return sha.hexdigest()

        local = isinstance(artifact, Package)
        url = Url((self.folder / artifact.location).absolute().as_uri() if local else artifact.location)
        try:
            return network.download(url, take, limit=_SIZE_LIMIT, seconds=DOWNLOAD_SECONDS, ca=self.ca)
        except network.Unavailable as error:
            message = f"Cannot read the artifact {artifact.location if local else url}: {error}."
            fix = "Put it where the manifest says. Update and rollback artifacts are both needed."
            raise Failure(
                Finding(Stage.ARTIFACT, message, error.fix or fix, field=artifact.location)
            ) from None

    def check(self, artifact: Artifact, expected: str, copy: Path | None = None) -> None:
        if (found := self.digest(artifact, copy)) != expected:
            message = f"{artifact.location} is not the file that the manifest pins."
            field = artifact.location
            raise Failure(
                Finding(Stage.ARTIFACT, message, _RESTORE, field=field, expected=expected, found=found)
            )


@dataclass(frozen=True)
class Keep:
    """Packages are installed from these copies, so a later change at the origin cannot reach a node."""

    folder: Path
    origin: Origin
    digests: Mapping[str, str]  # signed, by location

    def packages(self, changes: Iterable[Change]) -> dict[str, Path]:
        """Those of both directions, by their names here: the kept copy, or else the published file."""
        sides = (side for change in changes for side in (change.update, change.towards("source")))
        listed = (each for side in sides for each in side.artifacts if isinstance(each, Package))
        kept = {self.path(each): self.origin.folder / each.file for each in listed}
        return {path.name: path if path.exists() else published for path, published in kept.items()}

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
