"""The site's registry as the guests' containerd sees it."""

import json
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from ...core.findings import Failure, Finding, Stage
from ...core.images.image_names import Reference
from ...core.text import MIB, read_bytes, read_text
from ...inventory.site import Images
from ..guests.guest import Guest
from ..guests.run import Run
from ..ssh.remote import File

HOSTS = "/etc/containerd/certs.d"
CTR = ("ctr", "--namespace", "k8s.io")
_TRIAL = "/run/omnia-guest/certs.d"  # in memory, so that a check changes nothing
_HEADER = "# Written by omnia-guest configure, which undoes changes made here.\n"


def authority(path: Path) -> str:
    """The file's certificates as PEM, and nothing else of it: it may also hold a private key."""
    data = read_bytes(path, limit=MIB)
    try:
        if data.startswith(b"\x30\x82"):
            found = [x509.load_der_x509_certificate(data)]
        else:
            found = x509.load_pem_x509_certificates(read_text(path).encode())
    except ValueError:
        fix = "Give the registry's CA certificate, as PEM or DER. Omnia's is pulp_webserver.crt."
        message = f"{path} holds no certificate."
        raise Failure(Finding(Stage.INPUT, message, fix, field="images.ca", file=str(path))) from None
    return "".join(each.public_bytes(Encoding.PEM).decode() for each in found)


def own_host(images: Images) -> str | None:
    return images.repository.partition("/")[0] if images.repository else None


def server_for(images: Images, host: str) -> str | None:
    """The URL that is asked for a registry's images. None if the site names no source for them."""
    if host == own_host(images) and images.mirror != f"http://{host}":
        return f"https://{host}"
    return images.mirror


def hosts_files(images: Images, folder: str = HOSTS) -> list[File]:
    """The mirror is the `server`, not a `host`, so that nothing falls back to the internet."""
    ca = f"{folder}/omnia-guest-ca.pem"
    files = [File(ca, authority(images.ca))] if images.ca else []
    for host in filter(None, ("_default", own_host(images))):
        settings = {"server": server_for(images, host), "ca": images.ca and ca}
        lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items() if value)
        files.append(File(f"{folder}/{host}/hosts.toml", f"{_HEADER}{lines}[host]\n"))
    return files


async def point_at(run: Run, guest: Guest) -> None:
    """containerd reads these files at each pull, so nothing is restarted."""
    images, default = run.site.images, f"{HOSTS}/_default/hosts.toml"
    if images == Images() and not ((await guest.remote.read(default))[default] or "").startswith(_HEADER):
        return
    await run.install(guest, "point containerd at the site's registry", "registry", hosts_files(images))


async def why_not_served(run: Run, guest: Guest, names: list[str]) -> dict[str, str]:
    """Fetch each image's manifest as the guest would. Only the site's own registries are asked."""
    images, reasons = run.site.images, {}
    for file in hosts_files(images, _TRIAL) if names else []:
        await guest.remote.write(file)
    for name in names:
        if not (server := server_for(images, Reference.parse(name).host)):
            reasons[name] = "the site names no mirror"
            continue
        fetch = (*CTR, "content", "fetch-object", "--hosts-dir", _TRIAL, name)
        done = await guest.remote.run(*fetch, seconds=guest.pace.request * 2, check=False)
        if done.returncode:
            said = (done.stderr.strip().splitlines() or ["no answer"])[-1].removeprefix("ctr: ")
            reasons[name] = f"{server} did not serve it ({said[-300:]})"
    return reasons
