"""All that is Debian's on the host side: mirrors, and resolving, fetching and installing packages."""

import json
import re
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from ...core import files, network, paths, process
from ...core.findings import Failure, Finding, Stage
from ...core.secrets import Url
from ..rootfs import elements, ownership
from ..sources import download
from ..sources.lock import DebianPackage, Lock
from ..sources.settings import BuildSettings
from ..store import pool, tree
from . import dpkg

SUITE = "trixie"
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_ESSENTIAL = ("?essential", "mawk")
_FRESH_SECONDS = 600
_NAME_FIX = "Check the names in each element's package-installs.yaml."
_MIRROR_FIX = "Check the network and the mirrors; --mirror and --security-mirror choose others."


@dataclass(frozen=True)
class Mirrors:
    main: str
    security: str

    def __post_init__(self) -> None:
        for name in ("main", "security"):
            object.__setattr__(self, name, Url(getattr(self, name)))


def host_mirrors() -> dict[str, str]:
    """Where the host's own apt gets Debian from, by the archive's label."""
    argv = ["apt-get", "indextargets", "--format", "$(LABEL) $(REPO_URI)", "Identifier: Packages"]
    listed = process.run(argv, stage=Stage.ARTIFACT, timeout=60).stdout
    found = re.findall(r"^(Debian|Debian-Security) (\S+:\S+)$", listed, re.MULTILINE)
    return {label: Url(uri) / "" for label, uri in reversed(found)}


def mirrors(settings: BuildSettings) -> Mirrors:
    host = {} if settings.mirror and settings.security_mirror else host_mirrors()
    main = settings.mirror or host.get("Debian")
    security = settings.security_mirror or host.get("Debian-Security")
    if not main or not security:
        message = "The host's apt does not know both a Debian mirror and a Debian security mirror."
        fix = "Run `apt-get update`, or give --mirror and --security-mirror."
        raise Failure(Finding(Stage.INPUT, message, fix, field="mirror"))
    for uri in map(Url, (main, security)):
        if not re.fullmatch(r"[a-z+]+:/[^\s\"#?]+", uri.anonymous()):
            fix = "Give the URL of the folder that holds dists/ and pool/, with no query: apt takes none."
            raise Failure(Finding(Stage.INPUT, f"{uri!r} is not a mirror's URL.", fix, field="mirror"))
    return Mirrors(Url(_first_listed(main)) / "", Url(_first_listed(security)) / "")


def _first_listed(uri: str) -> str:
    """Debian's cloud images point apt at a file that lists the mirrors."""
    if not uri.startswith("mirror+file:"):
        return uri
    lines = Path(uri.removeprefix("mirror+file:")).read_text().splitlines()
    return next(line.split()[0] for line in lines if line.strip() and not line.startswith("#"))


def resolve(names: Iterable[str], source: Mirrors) -> tuple[DebianPackage, ...]:
    """The named packages, the essential ones and all they need, from indexes whose signatures hold."""
    apt = _Apt(source)
    with files.lock(apt.folder / "lock", stage=Stage.ARTIFACT, timeout=900):
        apt.update()
        wanted = sorted(set(names))
        indexes = [files.sha256(path) for path in sorted(apt.folder.glob("lists/*Release"))]
        key = tree.digest(
            [wanted, indexes, *(files.sha256(Path(each)) for each in (__file__, dpkg.__file__))]
        )
        memo = apt.folder / "resolved.json"
        if not memo.exists() or (known := json.loads(memo.read_text()))["key"] != key:
            known = {"key": key, "packages": [package.model_dump() for package in apt.solve(wanted)]}
            files.write_json(memo, known)
    return tuple(DebianPackage.model_validate(package) for package in known["packages"])


def security_index(settings: BuildSettings) -> tuple[str, str] | None:
    """The security suite's signed InRelease and its Packages; None offline, or if the mirror fails."""
    if settings.offline:
        return None
    try:
        apt = _Apt(mirrors(settings))
        with files.lock(apt.folder / "lock", stage=Stage.ARTIFACT, timeout=900):
            if not apt.just_updated():
                apt.update()
            return apt.security_file("InRelease"), apt.security_file("Packages")
    except Failure:
        return None


def fetch(packages: Sequence[DebianPackage], settings: BuildSettings) -> list[Path]:
    """Each package's checked file in the pool."""
    missing = not all((pool.folder() / package.sha256).exists() for package in packages)
    known = mirrors(settings) if missing and not settings.offline else None
    fix = "Debian drops old versions: import a pool made for this lock, or give a snapshot as --mirror."

    def one(package: DebianPackage) -> Path:
        def get(to: Path) -> None:
            base = getattr(known or mirrors(settings), package.archive)
            download.fetch(base / quote(package.path), to, fix=fix, limit=package.size)

        return pool.obtain(f"{package.name} {package.version}", package.sha256, get, offline=settings.offline)

    workers = ThreadPoolExecutor(6)
    try:
        return list(workers.map(one, packages))
    finally:
        workers.shutdown(cancel_futures=True)


def build_time(deb: Path) -> int:
    """The date of a package's changelog, which dpkg puts in the archive's first header."""
    with deb.open("rb") as file:
        return int(file.read(36)[24:])


@dataclass(frozen=True)
class _Apt:
    """apt with a state of its own: it knows nothing of the host's packages, and changes nothing there."""

    source: Mirrors

    @property
    def folder(self) -> Path:
        return paths.cache_dir() / "apt" / tree.digest([self.source.main, self.source.security])[:16]

    def just_updated(self) -> bool:
        stamp = self.folder / "updated"
        return stamp.exists() and 0 <= time.time() - stamp.stat().st_mtime < _FRESH_SECONDS

    def security_file(self, name: str) -> str:
        return next(self.folder.glob(f"lists/*_{SUITE}-security_*{name}")).read_text(encoding="utf-8")

    def update(self) -> None:
        (self.folder / "updated").unlink(missing_ok=True)
        for name in ("lists/partial", "archives/partial", "empty"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        suites = {SUITE: self.source.main, f"{SUITE}-updates": self.source.main}
        suites[f"{SUITE}-security"] = self.source.security
        lines = (
            f"deb [signed-by={KEYRING}{_expiry(uri)}] {Url(uri).anonymous()} {name} main\n"
            for name, uri in suites.items()
        )
        files.write(self.folder / "sources.list", "".join(lines), mode=0o600)
        files.write(self.folder / "apt.conf", self._configuration(), mode=0o600)
        with files.scratch(self.folder) as work:
            # In sources.list, apt would print a login, and misread one with a slash or no user.
            logins = b"".join(_netrc(Url(uri)) for uri in (self.source.main, self.source.security))
            files.write(work / "auth.conf", logins, mode=0o600)
            option = ["-o", f"Dir::Etc::netrc={work.absolute()}/auth.conf"] if logins else []
            self._run("apt-get", "update", "--error-on=any", *option, fix=_MIRROR_FIX)
        (self.folder / "updated").touch()

    def solve(self, names: list[str]) -> list[DebianPackage]:
        essential, chosen = self._choose(_ESSENTIAL), self._choose([*_ESSENTIAL, *names])
        if unknown := sorted(set(names) - set(chosen)):  # apt also takes patterns and virtual packages
            message = f"Debian {SUITE} has no package called {', '.join(unknown)}."
            raise Failure(Finding(Stage.INPUT, message, _NAME_FIX))
        shown = self._run(
            "apt-cache", "show", *(f"{name}={version}" for name, (version, _) in chosen.items())
        )
        packages = {
            name: _package(record, name in essential)
            for record in dpkg.paragraphs(shown)
            if chosen[name := record["Package"]][1].endswith("/" + record["Filename"])
        }
        return [packages[name] for name in sorted(chosen)]

    def _choose(self, names: Sequence[str]) -> dict[str, tuple[str, str]]:
        """The version and URL of each package that apt would install."""
        listed = self._run("apt-get", "install", "--print-uris", "-qq", "--", *names, fix=_NAME_FIX)
        found = re.findall(r"^'(\S+)' ([^_\s]+)_([^_\s]+)_", listed, re.MULTILINE)
        return {name: (unquote(version), unquote(uri)) for uri, name, version in found}

    def _configuration(self) -> str:
        host = process.run(["apt-config", "dump"], stage=Stage.ARTIFACT, timeout=60).stdout
        own = re.findall(r"^Acquire::https?::.*$", host, re.MULTILINE | re.IGNORECASE)
        if network.proxies():  # apt would put its own settings before the variables
            own = [line for line in own if not re.match(r"Acquire::https?::Proxy", line, re.IGNORECASE)]
        # apt reads neither SSL_CERT_FILE nor SSL_CERT_DIR.
        named = re.findall(r'^Acquire::https::CaInfo "(.+)";$', host, re.MULTILINE | re.IGNORECASE)
        files.write(self.folder / "authorities.pem", network.authorities(*map(Path, named)))
        options = {
            **dict.fromkeys(("Dir::State", "Dir::Cache"), self.folder),
            **{f"Dir::Etc::{kind}parts": self.folder / "empty" for kind in ("", "source", "preferences")},
            **dict.fromkeys(("Dir::Etc::main", "Dir::Etc::preferences", "Dir::State::status"), "/dev/null"),
            "Dir::Etc::sourcelist": self.folder / "sources.list",
            **dict.fromkeys(("APT::Architecture", "APT::Architectures"), "amd64"),
            "APT::Install-Recommends": "false",
            "APT::Sandbox::User": "root",  # its own user cannot enter a home folder
            "Acquire::Languages": "none",
            "Acquire::Retries": "2",
            "Acquire::https::CaInfo": self.folder / "authorities.pem",
        }
        return "\n".join([*own, *(f'{name} "{value}";' for name, value in options.items()), ""])

    def _run(self, *argv: str, fix: str = "Mend the cause that apt names.") -> str:
        env = {"APT_CONFIG": str(self.folder / "apt.conf")}
        env |= network.proxy_variables(Url(self.source.main), Url(self.source.security))
        return process.run(argv, stage=Stage.ARTIFACT, timeout=900, env=env, fix=fix).stdout


def _netrc(uri: Url) -> bytes:
    if not uri.credentials:
        return b""
    if re.search(rb"\s", b"".join(uri.credentials)):
        message = f"The login of {uri} holds a space, which apt cannot take."
        raise Failure(Finding(Stage.INPUT, message, "Use a login with none.", field="mirror"))
    words = zip(
        (b"machine", b"login", b"password"), (uri.anonymous().encode(), *uri.credentials), strict=True
    )
    return b"".join(b"%s %s\n" % pair for pair in words if pair[1])


def _expiry(uri: str) -> str:
    """A snapshot, which has its moment in its URL, is old on purpose."""
    return " check-valid-until=no" if re.search(r"/\d{8}(T\d{6}Z)?/?$", uri) else ""


def _package(record: dict[str, str], essential: bool) -> DebianPackage:
    source_name, source_version = dpkg.source_of(record)
    return DebianPackage(
        name=record["Package"],
        version=record["Version"],
        architecture=record["Architecture"],
        source=source_name,
        source_version=source_version,
        archive="security" if record["Filename"].startswith("pool/updates/") else "main",
        path=record["Filename"],
        sha256=record["SHA256"],
        size=int(record["Size"]),
        essential=essential,
    )


def install(lock: Lock, element: elements.Source, settings: BuildSettings, work: Path, out: Path) -> None:
    for package, path in zip(lock.debian, fetch(lock.debian, settings), strict=True):
        folder = work / "inputs/debs" / ("essential" if package.essential else "other")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{package.name}.deb").symlink_to(path)
    elements.run([element], [element.name], work, lock.epoch, {}, out / ownership.ARCHIVE).rename(
        out / "tree"
    )
