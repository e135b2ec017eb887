import pytest
from omnia_guest.core import documents
from omnia_guest.evidence.signing import keys
from omnia_guest.rollout.planning.plan import Member
from omnia_guest.rollout.planning.settings import OpenChami
from omnia_guest.rollout.update.manifest import Manifest

from tests.rollout.openchami import TOKEN, StandIn
from tests.rollout.pki import certificates
from tests.support import run_cli

HEADER = "FUNCTIONAL_GROUP_NAME,GROUP_NAME,HOSTNAME,ADMIN_MAC,ADMIN_IP\n"
ROWS = [
    ("slurm_control_node_x86_64", "SU1", "ctl"),
    ("slurm_node_x86_64", "SU10", "n10"),
    ("slurm_node_x86_64", "SU2", "n11"),
    ("slurm_node_x86_64", "SU2", "n3"),
    ("login_node_x86_64", "SU1", "login1"),
    ("slurm_node_x86_64", "SU1", "n1"),
    ("service_kube_node_x86_64", "SU3", "kube1"),
]

OLD = {
    "kernel": "http://b/old/kernel",
    "initrd": "http://b/old/initrd",
    "params": "ro root=live:http://b/old/image x={{y}}",
}
NEW = {key: value.replace("old", "new") for key, value in OLD.items()}
MEMBERS = [
    Member(
        hostname=f"n{index}",
        address="127.0.0.1",
        mac=f"52:54:00:00:00:0{index}",
        functional_group="gpu",
        entry="groups.gpu",
    )
    for index in range(3)
]
SIDES = {
    side: {"boot": {part: f"http://b/{age}/{part}" for part in ("kernel", "initrd", "image")}}
    for side, age in [("update", "new"), ("rollback", "old")]
}
MANIFEST = Manifest(name="x", source="1", target="2", groups={"gpu": SIDES})


class Desk:
    """An operator's folder, with no host behind it."""

    rows = ROWS

    def __init__(self, folder):
        self.folder = folder
        keys.generate(folder / "release.key")
        self.mapping(ROWS)
        for version in ("1", "2"):
            (folder / f"agent_{version}.deb").write_text(f"agent {version}")
        self.write("rollout.yml", {"mapping": "mapping.csv", "key": "release.pub", "state": "state"})

    def mapping(self, rows):
        lines = [
            f"{group},{unit},{name},52:54:00:00:{n >> 8:02x}:{n & 255:02x},127.0.{n >> 8}.{n & 255}\n"
            for n, (group, unit, name) in enumerate(rows, 2)
        ]
        (self.folder / "mapping.csv").write_text(HEADER + "".join(lines))

    def write(self, name, value):
        (self.folder / name).write_text(value if isinstance(value, str) else documents.dump_yaml(value))

    def change(self):
        def side(version):
            return {"packages": [{"name": "agent", "version": version, "file": f"agent_{version}.deb"}]}

        return {"update": side("2"), "rollback": side("1")}

    def sign(self, **changes):
        manifest = {
            "name": "winter",
            "source": "1",
            "target": "2",
            "groups": {"slurm_node_x86_64": self.change()},
        }
        self.write("update.yml", manifest | changes)
        return self.run("sign update.yml --key release.key")

    def run(self, words):
        return run_cli("rollout", *words.split(), "--json")


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Desk(tmp_path)


@pytest.fixture(params=["bss", "boot-service"])
def service(request, tmp_path):
    certificates(tmp_path, "127.0.0.1")
    (tmp_path / "token").write_text(f"{TOKEN}\r\n")
    with StandIn(request.param).serving("127.0.0.1", tmp_path) as stand_in:
        stand_in.provision("gpu", [member.mac for member in MEMBERS], OLD)
        yield (
            stand_in,
            OpenChami(
                url=stand_in.url, api=request.param, ca=tmp_path / "ca.crt", token_file=tmp_path / "token"
            ),
        )
