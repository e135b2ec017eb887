"""The site's registry as the guests' containerd sees it."""

import base64
import json
import re
import shlex
from collections.abc import Mapping
from ipaddress import IPv4Network
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from ...core.findings import Failure, Finding, Stage
from ...core.images.image_names import Reference
from ...core.secrets import redact, register
from ...core.text import MIB, read_bytes, read_text
from ...inventory.site import Images, Site
from ...inventory.site.images import Mirror
from ..guests.guest import Guest
from ..guests.run import Run
from ..ssh.remote import File

HOSTS = "/etc/containerd/certs.d"
CTR = ("ctr", "--namespace", "k8s.io")
_TRIAL = "/run/omnia-guest/certs.d"  # in memory, so that a check changes nothing
_NO_TOKEN = re.compile("anonymous token|insufficient_scope|invalid_token")
_HEADER = "# Written by omnia-guest configure, which undoes changes made here.\n"


def authority(path: Path, key: str = "images.ca") -> str:
    """The file's certificates as PEM, and nothing else of it: it may also hold a private key."""
    data = read_bytes(path, limit=MIB)
    try:
        if data.startswith(b"\x30\x82"):
            found = [x509.load_der_x509_certificate(data)]
        else:
            found = x509.load_pem_x509_certificates(read_text(path).encode())
    except ValueError:
        fix = "Give the CA's certificate, as PEM or DER. That of Omnia's registry is pulp_webserver.crt."
        message = f"{path} holds no certificate."
        raise Failure(Finding(Stage.INPUT, message, fix, field=key, file=str(path))) from None
    return "".join(each.public_bytes(Encoding.PEM).decode() for each in found)


def own_host(images: Images) -> str | None:
    return images.repository.partition("/")[0] if images.repository else None


def server_for(images: Images, host: str) -> str | None:
    """The URL that is asked for a registry's images. None if the site names no source for them."""
    if host == own_host(images) and images.mirror != f"http://{host}":
        return f"https://{host}"
    return images.mirror


def site_authorities(site: Site) -> str:
    return "".join(authority(path, "ca_certificates") for path in site.ca_certificates)


def login(mirror: Mirror) -> str | None:
    """In base 64, as basic authentication has it."""
    if not mirror.password_file:
        return None
    if not (password := read_text(mirror.password_file).strip("\n")) or "\n" in password:
        message, file = "The file must hold the password alone, on one line.", str(mirror.password_file)
        raise Failure(Finding(Stage.INPUT, message, "Correct it.", field="images.mirrors", file=file, line=1))
    return register(base64.b64encode(f"{mirror.username}:{register(password)}".encode()).decode())


def unproxied(run: Run, guest: Guest) -> list[str]:
    """The admin subnet holds the nodes and the VIP."""
    cluster, proxy = run.site.cluster, run.site.proxy
    ranges = (
        IPv4Network((guest.address, run.foreseen(guest, "network.prefix") or guest.nic.prefix), strict=False),
        cluster.pod_cidr,
        cluster.service_cidr,
    )
    return [
        "localhost",
        "127.0.0.0/8",
        ".svc",
        ".cluster.local",
        *map(str, ranges),
        *(proxy.no_proxy if proxy else ()),
    ]


def proxy_variables(run: Run, guest: Guest) -> str:
    """As both systemd and the shell read them. They may hold a password."""
    if not (proxy := run.site.proxy):
        return ""
    url = proxy.url.reveal()
    values = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": ",".join(unproxied(run, guest))}
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())


def _mirrors_for(images: Images, host: str) -> list[Mirror]:
    general = host != own_host(images)
    return [each for each in images.mirrors if host in each.registries or (general and not each.registries)]


def hosts_files(
    images: Images, folder: str = HOSTS, *, trial: bool = False, direct: bool = True
) -> list[File]:
    """`images.mirror` is the `server`, not a `host`, so that nothing falls back to the internet.

    `trial` is for ctr, which reads no login from containerd's settings. Without `direct`, the last of the
    mirrors stands in for a registry that has no other server.
    """
    named = {
        each.ca: f"{folder}/omnia-guest-mirror-{n}.pem" for n, each in enumerate(images.mirrors) if each.ca
    }
    files = [File(path, authority(source, "images.mirrors")) for source, path in named.items()]
    ca = f"{folder}/omnia-guest-ca.pem"
    files += [File(ca, authority(images.ca))] if images.ca else []
    listed = (host for each in images.mirrors for host in each.registries)
    for host in dict.fromkeys(filter(None, ("_default", own_host(images), *listed))):
        tables = {
            each.url: {
                "capabilities": ["pull", "resolve"],
                "ca": each.ca and named[each.ca],
                "header.authorization": trial and each.username and f"Basic {login(each)}",
            }
            for each in _mirrors_for(images, host)
        }
        last: dict[str, object] = {"server": server_for(images, host), "ca": images.ca and ca}
        if tables and not (direct or last["server"]):
            url, settings = tables.popitem()
            last = {"server": url, **settings}
        text = "".join(f"[host.{json.dumps(url)}]\n{_toml(settings)}" for url, settings in tables.items())
        files.append(
            File(
                f"{folder}/{host}/hosts.toml",
                f"{_HEADER}{_toml(last)}[host]\n{text}",
                0o600 if trial else 0o644,
            )
        )
    return files


def _toml(settings: Mapping[str, object]) -> str:
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items() if value)


def wrote(text: str) -> bool:
    return text.startswith(_HEADER)


async def point_at(run: Run, guest: Guest) -> None:
    """For programs written against a release that had it. `configure` does this with the other settings."""
    images, default = run.site.images, f"{HOSTS}/_default/hosts.toml"
    if images != Images() or wrote((await guest.remote.read(default))[default] or ""):
        await run.install(guest, "point containerd at the site's registry", "registry", hosts_files(images))


async def why_not_served(run: Run, guest: Guest, names: list[str]) -> dict[str, str]:
    """Fetch each image's manifest as the guest would. Only the site's own registries and proxy are asked."""
    images, proxy, reasons = run.site.images, run.site.proxy, {}
    if names:
        await guest.remote.run("rm", "-rf", _TRIAL)
        variables = File(
            f"{_TRIAL}/env", f"SSL_CERT_DIR={_TRIAL}/trusted\n{proxy_variables(run, guest)}", 0o600
        )
        trusted = File(f"{_TRIAL}/trusted/site.pem", site_authorities(run.site))
        for file in (variables, trusted, *hosts_files(images, _TRIAL, trial=True, direct=bool(proxy))):
            await guest.remote.write(file)
    for name in names:
        host = Reference.parse(name).host
        mirrors, last = _mirrors_for(images, host), server_for(images, host) or (host if proxy else None)
        if not (servers := [*(each.url for each in mirrors), *filter(None, [last])]):
            reasons[name] = "the site names no mirror"
            continue
        fetch = (*CTR, "content", "fetch-object", "--hosts-dir", _TRIAL, name)
        with_variables = ("sh", "-ac", f'. {_TRIAL}/env; exec "$@"', "sh")
        done = await guest.remote.run(*with_variables, *fetch, seconds=guest.pace.request * 2, check=False)
        said = redact((done.stderr.strip().splitlines() or ["no answer"])[-1].removeprefix("ctr: ")[-300:])
        if done.returncode and _NO_TOKEN.search(said) and any(each.username for each in mirrors):
            message = f"{name} could not be checked: a mirror asks for a token, which only a real pull gets."
            fix = "If its pods do not start, check the login."
            run.report.warn(Stage.INPUT, message, fix, node=guest.hostname, field="images.mirrors")
        elif done.returncode:
            reasons[name] = f"{' or '.join(servers)} did not serve it ({said})"
    return reasons
