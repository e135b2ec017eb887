"""Reach a running lab from its host. Each connection starts here, so the guests still have no route out."""

import shlex
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ruamel.yaml import YAML

from ...core import documents, files
from .labs import Lab

# The process id counts only while it is still the lab's.
_REACH = """\
#!/bin/bash
[ "$(stat -Lc %i /proc/{pid}/ns/pid)" = {namespace} ] || exit 1
carry='exec 3<>"/dev/tcp/$1/$2" || exit; cat <&3 & cat <&0 >&3 & wait -n; kill $(jobs -p) 2>/dev/null'
exec {enter} bash -c "$carry" reach "$@"
"""


def site_file(lab: Lab, home: Path, release: Path) -> Path:
    """Beside the lab's own, whose key and state it shares."""
    pid = lab.first_process()
    namespace = Path(f"/proc/{pid}/ns/pid").stat().st_ino
    script = _REACH.format(pid=pid, namespace=namespace, enter=shlex.join(lab.entering()))
    files.write(reach := lab.folder / "reach", script, mode=0o700)
    proxy = shlex.quote(str(reach)).replace("%", "%%")
    files.write(home / "host_ssh_config", f"ProxyCommand {proxy} %h %p\n")
    site = dict(documents.read_yaml(home / "site.yml").data)
    site |= {"trust": str(lab.folder / "trust/trust.yml"), "release": str(release)}
    site["ssh"] = {**site["ssh"], "config": "host_ssh_config"}
    files.write(path := home / "host.yml", documents.dump_yaml(site))
    return path


def kubeconfig(lab: Lab, admin_conf: str, vip: str, port: int) -> Path:
    config = YAML(typ="safe").load(admin_conf)
    for each in config["clusters"]:
        each["cluster"] |= {"server": f"https://127.0.0.1:{port}", "tls-server-name": vip}
    files.write(lab.folder / "vip", vip)
    files.write(path := lab.folder / "kubeconfig", documents.dump_yaml(config), mode=0o600)
    return path


@contextmanager
def forwarding(lab: Lab) -> Iterator[int]:
    """A port on the host's loopback that leads to the API, once `kubeconfig` has been written."""

    def carry(client: socket.socket) -> None:
        with client, suppress(OSError):
            argv = [str(lab.folder / "reach"), (lab.folder / "vip").read_text(encoding="utf-8"), "6443"]
            subprocess.run(argv, stdin=client.fileno(), stdout=client.fileno(), stderr=subprocess.DEVNULL)

    def serve() -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=carry, args=(server.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]
