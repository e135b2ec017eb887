"""Who may log in: the administrators' keys, and the OIM as root."""

import shlex
from pathlib import PurePosixPath

from ...core import files
from ...inventory import known_hosts
from ...inventory.login_keys import authorized_keys, described, key_data, read_keys
from ...inventory.networkd import HEADER
from ..guests.guest import Guest
from ..guests.kube import ADMIN_CONF
from ..guests.run import Run
from ..onguest.settings import key_files
from ..ssh.remote import File
from .attempt import log_in
from .part import Edit, Part, Reading, Target, by_path, of_files

_KEYS = "ssh.authorized_keys"
_ROOT_KEYS = "/etc/ssh/omnia-guest-oim-keys"
_ROOT_LOGIN = "/etc/ssh/sshd_config.d/20-omnia-guest-oim.conf"
# A link, so that it follows renewed certificates. Newer disks have it already.
_KUBECONFIG = f"mkdir -p /root/.kube; [ -e /root/.kube/config ] || ln -sf {ADMIN_CONF} /root/.kube/config"


def _text(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _shown(lines: list[str]) -> list[str]:
    return sorted({" ".join(described(line).split()) for line in lines})


async def _administrators(target: Target) -> Reading:
    run, guest = target.run, target.guest
    wanted, user = authorized_keys(run.site.ssh), run.site.ssh.user
    found = await guest.remote.call(key_files, user)
    lines = (line.strip() for text in found["files"].values() for line in (text or "").splitlines())
    held = [line for line in lines if key_data(line) and not line.startswith("#")]
    first, *others = found["files"]
    staying = set(map(key_data, wanted))
    own = PurePosixPath(first).is_relative_to(found["home"])
    give = shlex.join(["chown", f"{user}:", first]) if own else ":"

    async def prove() -> None:
        await (await log_in(run, guest, staying)).close()  # while the old keys are still there
        await guest.remote.write(File(first, _text(wanted)))
        await guest.remote.run("sh", "-ec", f"{give}; {shlex.join(['rm', '-f', *others])}")
        await (await log_in(run, guest)).close()  # a key's options may have changed too

    both = by_path(File(first, _text(held + wanted)))
    obstacle = None
    if not staying & guest.remote.offered:
        obstacle = (
            "None of the keys that would stay is one that this run can log in with.",
            "Add the new key beside the old, and run `configure`. Then log in with the new key "
            "(ssh.identity), remove the old one, and run it again.",
        )
    edit = Edit(both, give, "", tuple(others), prove)
    return Reading({_KEYS: _shown(held)}, {_KEYS: _shown(wanted)}, lambda: edit, obstacle=obstacle)


async def _oim(target: Target) -> Reading:
    omnia = target.run.site.omnia
    keys = read_keys(omnia.authorized_keys, "omnia.authorized_keys") if omnia.authorized_keys else []
    rule = (
        f"{HEADER}Match User root Address {omnia.address}\n"
        f"    PermitRootLogin prohibit-password\n    AuthorizedKeysFile {_ROOT_KEYS}\n"
    )
    wanted = [File(_ROOT_KEYS, _text(keys)), File(_ROOT_LOGIN, rule)] if keys else []

    async def prove() -> None:
        await (await log_in(target.run, target.guest, patience=target.run.pace.request)).close()

    activate = f"sshd -t; systemctl reload ssh; {_KUBECONFIG if keys else ':'}"
    new = {"omnia.authorized_keys": _shown(keys), "omnia.address": str(omnia.address) if keys else None}
    return await of_files(
        target, new, Edit(by_path(*wanted, absent=(_ROOT_KEYS, _ROOT_LOGIN)), activate, prove=prove)
    )


async def list_vip(run: Run, pilot: Guest) -> None:
    """Whichever node holds the VIP answers with its own host key, so the VIP has them all."""
    path, names = run.site.known_hosts, known_hosts.names([run.vip], run.site.ssh.port)
    shown = (guest.remote.connection.get_server_host_key() for guest in run.guests)
    keys = [" ".join(key.export_public_key().decode().split()[:2]) for key in shown if key]
    entries = [
        (set(line.split()[0].split(",")), " ".join(line.split()[1:3]), line)
        for line in known_hosts.lines(path)
    ]
    listed = {key for hosts, key, _ in entries if run.vip in hosts}
    kept = [line for hosts, key, line in entries if key in keys or not hosts <= set(names)]
    added = [f"{','.join(names)} {key}" for key in keys if key not in listed]

    async def write() -> None:
        mode = path.stat().st_mode & 0o777 if path.exists() else 0o644
        files.write(path.resolve(), _text(kept + added), mode=mode)

    if added or len(kept) < len(entries):
        await run.change(pilot, f"list each node's host key under the VIP in {path}", write)


ADMINISTRATORS = Part("set the administrators' keys", (_KEYS,), _administrators, seeded=True)
OIM = Part("set the OIM's login as root", ("omnia.authorized_keys", "omnia.address"), _oim)
