"""Read a Helm chart and its values files, and pack them for the Helm in a guest."""

import gzip
import hashlib
import io
import re
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from ...core.findings import Failure
from ...core.text import MIB, read_bytes, read_unicode
from ...inventory.site.addons import Chart, release_name
from ..images.manifests import LIMIT, Addon, read_each
from ..images.yaml_nodes import at, documents, fault, refuse_slips, text_at, walk

UNPACKED_LIMIT = 32 * MIB
MOST_FILES = 5000
_ABOUT = "Chart.yaml"
_GIVE = "Give a chart's folder, or the archive that `helm pull` or `helm package` makes."


@dataclass(frozen=True)
class Values:
    path: Path
    text: str = field(repr=False)
    root: Node | None = field(repr=False, compare=False)


@dataclass(frozen=True, kw_only=True)
class Release(Addon):
    """It has text, workloads and objects only once a guest has rendered it."""

    name: str
    namespace: str
    chart: str
    version: str
    values: tuple[Values, ...]
    content: str  # the digest of the chart's files
    bundle: bytes = field(repr=False)  # a .tar.gz of `chart`, a folder or an archive, and `values-N`
    hooks: Addon | None = None  # what Helm runs to its end during an installation

    @property
    def digest(self) -> str:
        parts = (self.name, self.namespace, self.content, *(each.text for each in self.values))
        return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def names_a_chart(path: Path) -> bool:
    return path.name == _ABOUT or path.name.endswith((".tgz", ".tar.gz")) or _is_folder(path)


def read(entry: Chart) -> Release:
    values = tuple(read_each(read_values, entry.values))
    path = entry.chart.parent if entry.chart.name == _ABOUT else entry.chart
    if _is_folder(path):
        files = _folder(path)
        packed = {f"chart/{name}": data for name, data in files.items()}
    else:
        packed = {"chart": read_bytes(path, limit=LIMIT)}
        files = _archive(path, packed["chart"])
    if _ABOUT not in files:
        raise fault(path, None, f"It has no {_ABOUT}, so it is not a chart.", _GIVE)
    about = next(iter(documents(path / _ABOUT, files[_ABOUT].decode("utf-8-sig", "replace"))), None)
    for key in ("name", "version"):
        if not text_at(about, key):
            raise fault(path / _ABOUT, about, f"The chart has no {key}.", f"Add the key `{key}`.")
    try:
        name = entry.name or release_name(text_at(about, "name"))
    except ValueError as error:
        message = f"The chart's name cannot be its release's: {error}."
        raise fault(
            path / _ABOUT, at(about, "name"), message, "Give its entry in site.yml a `name`."
        ) from None
    bundle = _pack(packed | {f"values-{index}": each.text.encode() for index, each in enumerate(values)})
    if len(bundle) > LIMIT:
        raise _too_large(path, f"{LIMIT // MIB} MiB, packed with its values")
    listing = repr(sorted((file, hashlib.sha256(data).hexdigest()) for file, data in files.items()))
    return Release(
        path,
        "",
        (),
        name=name,
        namespace=entry.namespace,
        chart=text_at(about, "name"),
        version=text_at(about, "version"),
        values=values,
        content=hashlib.sha256(listing.encode()).hexdigest(),
        bundle=bundle,
    )


def read_values(path: Path) -> Values:
    text = read_unicode(path)
    try:
        found = documents(path, text)
        refuse_slips(path, found)
    except Failure as failure:
        # The words that a parser quotes may be a password.
        (finding,) = failure.findings
        message = re.sub(r"(?s)^(Not valid YAML).*", r"\1.", finding.message)
        raise Failure(replace(finding, message=re.sub(r"(?s)^`.*`", "A key", message))) from None
    if found[1:]:
        raise fault(path, found[1], "A values file is one document.", "Remove the `---`, or list two files.")
    if found and not isinstance(found[0], MappingNode):
        fix = "Write `key: value` lines. Decrypt the file first if it is encrypted."
        raise fault(path, found[0], "A values file must hold keys and values.", fix)
    for node in walk(found):
        if str(node.tag).startswith("!"):
            message = "Helm would drop the word after this !, which YAML takes for a tag."
            raise fault(path, node, message, "Put a value that starts with ! in quotes.")
        if isinstance(node, MappingNode) and not all(isinstance(key, ScalarNode) for key, _ in node.value):
            fix = "Fill in the template, or put a value that starts with { in quotes."
            raise fault(path, node, "A list or a mapping stands as a key here, as in {{ NAME }}.", fix)
    return Values(path, text, next(iter(found), None))


def _is_folder(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError:
        return False  # reading it says what is wrong


def _folder(root: Path) -> dict[str, bytes]:
    if not (root / _ABOUT).exists():
        return {}
    ignore = root / ".helmignore"
    rules = [line.strip() for line in read_unicode(ignore).splitlines()] if ignore.exists() else []
    files, size = {}, 0
    for count, path in enumerate(_entries(root, root, rules)):
        if not path.is_dir():
            if path.exists() and not path.is_file():
                raise fault(path, None, "This is not a plain file.", "Remove it, or list it in .helmignore.")
            files[path.relative_to(root).as_posix()] = data = read_bytes(path, limit=UNPACKED_LIMIT)
            size += len(data)
        if count >= MOST_FILES or size > UNPACKED_LIMIT:
            raise _too_large(root)
    return files


def _entries(root: Path, folder: Path, rules: list[str]) -> Iterator[Path]:
    """Links are followed, as Helm does."""
    try:
        for path in sorted(folder.iterdir()):
            if not any(_ignores(rule, path.relative_to(root).parts, path.is_dir()) for rule in rules):
                yield path
                yield from _entries(root, path, rules) if path.is_dir() else ()
    except OSError as error:
        raise fault(folder, None, f"Cannot read it: {error.strerror}.", "Check its permissions.") from None


def _ignores(rule: str, parts: tuple[str, ...], is_folder: bool) -> bool:
    """Only the plain rules, so that such files count for no limit and no change. Helm applies the others."""
    if re.search(r"^[#!]|[\\[]", rule) or (rule.endswith("/") and not is_folder) or parts == (".helmignore",):
        return False
    wanted = rule.strip("/").split("/")
    parts = parts if "/" in rule.rstrip("/") else parts[-1:]
    return len(parts) == len(wanted) and all(map(fnmatchcase, parts, wanted))


def _archive(path: Path, packed: bytes) -> dict[str, bytes]:
    """Its files, by their names below the chart's own folder."""
    files = {}
    try:
        if len(data := gzip.GzipFile(fileobj=io.BytesIO(packed)).read(UNPACKED_LIMIT + 1)) > UNPACKED_LIMIT:
            raise _too_large(path)
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            for count, member in enumerate(archive):
                if count >= MOST_FILES or member.issparse():
                    raise _too_large(path)
                if member.isfile() and (file := archive.extractfile(member)):
                    files["/".join(PurePosixPath(member.name).parts[1:])] = file.read()
    except (OSError, EOFError, zlib.error, tarfile.TarError):
        raise fault(path, None, "It is not a chart's archive, or is cut short.", _GIVE) from None
    return files


def _pack(files: dict[str, bytes]) -> bytes:
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz", compresslevel=6) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def _too_large(path: Path, limit: str = f"{UNPACKED_LIMIT // MIB} MiB or {MOST_FILES:,} files") -> Failure:
    fix = "Check that it is the right chart, and list what Helm does not need in its .helmignore."
    return fault(path, None, f"The chart is over the limit of {limit}.", fix)
