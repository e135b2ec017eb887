"""What a guest really has of the site's settings."""

import http.client
import json
import pwd
import re
import ssl
from contextlib import closing
from pathlib import Path
from typing import Any

from .system import processes, read, run


def _pairs(path: str) -> dict[str, str]:
    return dict(re.findall(r"(?m)^(\w+)=(.*)$", read(path) or ""))


def _words(text: str | None, key: str) -> list[str]:
    return [
        word for line in re.findall(rf"(?m)^{key}\s(.*)$", text or "") for word in line.split() if word != "."
    ]


def _link(link: dict[str, Any]) -> dict[str, Any]:
    info, index = link.get("linkinfo", {}), link["ifindex"]
    state, lease = (_pairs(f"/run/systemd/netif/{kind}/{index}") for kind in ("links", "leases"))
    held = [each for each in link.get("addr_info", []) if each["family"] == "inet"]
    return {
        "name": link["ifname"],
        "mac": info.get("info_slave_data", {}).get("perm_hwaddr") or link.get("address", ""),
        "mtu": link["mtu"],
        "vlan": info["info_data"]["id"] if info.get("info_kind") == "vlan" else None,
        "bond_mode": info["info_data"]["mode"] if info.get("info_kind") == "bond" else None,
        "parent": link.get("link"),
        "master": link.get("master"),
        "addresses": {f"{each['local']}/{each['prefixlen']}": each.get("dynamic", False) for each in held},
        "file": state.get("NETWORK_FILE"),
        "dns": state.get("DNS", "").split(),
        "search": state.get("DOMAINS", "").split(),
        "leased_dns": lease.get("DNS", "").split(),
    }


def network_state() -> dict[str, Any]:
    resolver = read("/run/systemd/resolve/resolv.conf")
    routes = json.loads(run(["ip", "-json", "-4", "route"], 60)["stdout"])
    return {
        "links": [
            _link(each) for each in json.loads(run(["ip", "-json", "-details", "address"], 60)["stdout"])
        ],
        "routes": [
            {
                "to": each["dst"],
                "via": each["gateway"],
                "link": each["dev"],
                "source": each.get("protocol", ""),
            }
            for each in routes
            if "gateway" in each
        ],
        "dns": _words(resolver, "nameserver"),
        "search": _words(resolver, "search"),
    }


def time_servers() -> list[str]:
    """As timesyncd reads its files: an empty value forgets the servers before it."""
    servers: list[str] = []
    for path in (
        Path("/etc/systemd/timesyncd.conf"),
        *sorted(Path("/etc/systemd/timesyncd.conf.d").glob("*.conf")),
    ):
        for value in re.findall(r"(?m)^NTP *=(.*)$", read(path) or ""):
            servers = servers + value.split() if value.strip() else []
    return servers


def key_files(user: str) -> dict[str, Any]:
    """The files in which sshd looks for this user's keys."""
    account = pwd.getpwnam(user)
    done = run(["sshd", "-T", "-C", f"user={user}"], 60)
    if done["code"]:
        raise OSError(done["stderr"].strip())
    tokens = {"%h": account.pw_dir, "%u": user, "%U": str(account.pw_uid), "%%": "%"}
    names = (
        re.sub("%.", lambda m: tokens[m[0]], name) for name in _words(done["stdout"], "authorizedkeysfile")
    )
    paths = [str(Path(account.pw_dir, name)) for name in names]
    return {"home": account.pw_dir, "files": {path: read(path) for path in paths}}


def read_matching(patterns: list[str]) -> dict[str, str | None]:
    return {str(path): read(path) for pattern in patterns for path in Path("/").glob(pattern[1:])}


def command_lines(program: str) -> dict[str, list[str]]:
    """By process id."""
    ids = (pid for pid, name in processes().items() if name == program[:15])
    return {str(pid): (read(f"/proc/{pid}/cmdline") or "").split("\0")[:-1] for pid in ids}


def coredns_servers() -> list[list[str]]:
    """For each CoreDNS here, the name servers that its pod got when it started."""
    texts = (read(f"/proc/{pid}/root/etc/resolv.conf") for pid in command_lines("coredns"))
    return [_words(text, "nameserver") for text in texts if text is not None]


def ask_component(address: str, port: int, path: str, tls: bool, seconds: float) -> str | None:
    """The body of a good answer. The controllers' own certificates are self-signed, and we send nothing."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    plain = http.client.HTTPConnection(address, port, timeout=seconds)
    connection = (
        http.client.HTTPSConnection(address, port, timeout=seconds, context=context) if tls else plain
    )
    try:
        with closing(connection):
            connection.request("GET", path)
            response = connection.getresponse()
            return response.read().decode(errors="replace") if response.status == 200 else None
    except (OSError, http.client.HTTPException):
        return None
