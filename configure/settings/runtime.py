"""How a node's containerd reaches registries: the proxy, the trusted CAs and the mirrors."""

import json
import re
from pathlib import Path
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives.hashes import SHA256

from ...inventory.networkd import HEADER
from ...inventory.site import Images
from ..images import registry
from ..onguest.settings import read_matching
from ..ssh.remote import File
from .part import Edit, Part, Reading, Target, by_path, of_files

_RESTART = "systemctl daemon-reload; systemctl try-restart containerd"  # pods live on
_PROXY = "/etc/omnia-guest/proxy.env"
_PROXY_UNIT = "/etc/systemd/system/containerd.service.d/60-omnia-guest-proxy.conf"
_AUTHORITIES = "/usr/local/share/ca-certificates/omnia-guest.crt"
_CONFIG = "/etc/containerd/config.toml"
_BEGIN, _END = "# Logins of the site's mirrors, by omnia-guest.\n", "# End of those logins.\n"


def subjects(pem: str) -> list[str]:
    found = x509.load_pem_x509_certificates(pem.encode()) if pem else []
    return [f"{each.subject.rfc4514_string()} ({each.fingerprint(SHA256()).hex()[:12]})" for each in found]


async def _proxy(target: Target) -> Reading:
    run, guest, files, shown = target.run, target.guest, [], None
    if proxy := run.site.proxy:
        # Not in the unit, whose Environment any user may ask for.
        files.append(File(_PROXY, HEADER + registry.proxy_variables(run, guest), 0o600))
        files.append(File(_PROXY_UNIT, f"{HEADER}[Service]\nEnvironmentFile={_PROXY}\n"))
        shown = {"url": str(proxy.url), "no_proxy": registry.unproxied(run, guest)}
    return await of_files(
        target, {"proxy": shown}, Edit(by_path(*files, absent=(_PROXY, _PROXY_UNIT)), _RESTART)
    )


async def _authorities(target: Target) -> Reading:
    pem = registry.site_authorities(target.run.site)
    files = by_path(*[File(_AUTHORITIES, pem)] * bool(pem), absent=(_AUTHORITIES,))
    edit = Edit(files, f"update-ca-certificates --fresh; {_RESTART}")
    return await of_files(target, {"ca_certificates": subjects(pem)}, edit)


async def _registries(target: Target) -> Reading:
    images = target.run.site.images
    patterns = [f"{registry.HOSTS}/*/hosts.toml", f"{registry.HOSTS}/omnia-guest-*.pem", _CONFIG]
    there = await target.guest.remote.call(read_matching, patterns)
    ours = {path: text for path, text in there.items() if path.endswith(".pem") or registry.wrote(text or "")}
    # containerd reads these at each pull, so only a login needs a restart.
    files = registry.hosts_files(images) if images != Images() else []
    before = there[_CONFIG] or ""
    after = re.sub(f"(?s){_BEGIN}.*?{_END}", "", before) + _logins(images)
    if _BEGIN in before + after:
        files.append(File(_CONFIG, after, 0o600))

    def authority(path: Path | None, key: str) -> list[str] | None:
        return subjects(registry.authority(path, key)) if path else None

    mirrors = [
        each.model_dump(exclude={"password_file"}, exclude_defaults=True)
        | ({"ca": authority(each.ca, "images.mirrors")} if each.ca else {})
        for each in images.mirrors
    ]
    new = {"images.repository": images.repository, "images.mirror": images.mirror}
    values = {**new, "images.ca": authority(images.ca, "images.ca"), "images.mirrors": mirrors}
    return await of_files(target, values, Edit(by_path(*files, absent=ours), _RESTART * (before != after)))


def _logins(images: Images) -> str:
    """Not as a header in hosts.toml, which a registry that hands out tokens would not take."""
    logins = {urlsplit(each.url).netloc: login for each in images.mirrors if (login := registry.login(each))}
    tables = "".join(
        f'[plugins."io.containerd.grpc.v1.cri".registry.configs.{json.dumps(host)}.auth]\nauth = "{login}"\n'
        for host, login in logins.items()
    )
    return tables and _BEGIN + tables + _END


PROXY = Part("set its proxy", ("proxy",), _proxy)
AUTHORITIES = Part("set its trusted CAs", ("ca_certificates",), _authorities)
REGISTRIES = Part(
    "point containerd at the site's registry",
    ("images.repository", "images.mirror", "images.ca", "images.mirrors"),
    _registries,
)
