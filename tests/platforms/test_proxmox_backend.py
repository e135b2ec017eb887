"""The provider against the stand-in, in this process."""

import subprocess
from contextlib import contextmanager

import pytest
from omnia_guest.core import files
from omnia_guest.core.findings import Failure
from omnia_guest.evidence.release import verify
from omnia_guest.evidence.signing import keys
from omnia_guest.evidence.signing.trust import Trust
from omnia_guest.profiles import catalog
from omnia_guest.qualify.lab import labs
from omnia_guest.qualify.lab.plan import Plan
from omnia_guest.qualify.lab.provider import Guest, Unsupported
from omnia_guest.qualify.proxmox import api, backend, run, server
from omnia_guest.qualify.runner import session
from omnia_guest.qualify.scenarios import hardware, suites
from omnia_guest.qualify.scenarios.hardware import Hardware
from omnia_guest.qualify.scenarios.scenario import Scenario

from tests import support
from tests.platforms import pve_schema
from tests.platforms.pve import POOL, UNLISTED, Vm
from tests.platforms.pve_http import SECRET, Hangup, Refusal

both_versions = pytest.mark.parametrize("pve", pve_schema.VERSIONS, indirect=True)
FULL = run.adapt(suites.suite("full"))[0]
GUESTS = [guest for scenario in FULL for guest in scenario.guests]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    signer = keys.development_signer(folder / "release.key")
    made = verify.verify_candidate(
        support.make_candidate(folder / "candidate", signer), Trust.of_key(signer.public)
    )
    subprocess.run(["zstd", "-qfo", made.raw], input=b"a raw disk", check=True)
    return made


@pytest.fixture
def lab(server_file, release, tmp_path, monkeypatch):
    """A lab with these guests. It yields a function that starts the one of that number."""
    files.write(tmp_path / "seed.iso", "a seed")

    @contextmanager
    def opened(*guests, **changes):
        scenarios = [Scenario(name="s", summary="", guests=[each], checks=["boot"]) for each in guests]
        with labs.claim("ours", "proxmox", session.clean) as made:
            setup = backend.prepare(made, release, scenarios, {"file": str(server_file(**changes))})
            monkeypatch.setenv(server.TOKEN_VARIABLE, setup.secrets[server.TOKEN_VARIABLE])
            places = dict.fromkeys(["folder", "workdir", "candidate", "disk"], made.folder)
            plan = Plan(
                **{"name": "ours", "provider": "proxmox", "accelerator": setup.accelerator},
                **{"settings": setup.settings, "scenarios": scenarios, **places},
            )
            assert SECRET not in plan.model_dump_json() + (made.folder / "lab.json").read_text()
            with backend.connect(plan) as provider, provider.segment(scenarios[0]) as segment:

                def start(number=0):
                    seed = None if guests[number].seed == "none" else tmp_path / "seed.iso"
                    guest = Guest("s", segment.nodes[0], guests[number], seed, tmp_path / "exhibits")
                    return provider.machine(guest, segment)

                yield start

    return opened


def test_the_full_suite_still_covers_the_profile():
    assert not hardware.untested(catalog.profile(), [guest for each in FULL for guest in each.covers])


@both_versions
def test_every_request_and_reply_meets_the_real_schema(lab, pve):
    if not pve.schema:
        pytest.skip(pve_schema.ABSENT)
    guests = [*GUESTS, Hardware(firmware="bios", nic_model="e1000", seed_bus="ide", guest_agent=True)]
    with lab(*guests, vlan=7) as start:
        for number in range(len(guests)):
            with start(number) as machine:
                machine.set_link(False)
                machine.ask_agent("guest-ping")
    assert not pve.violations
    assert len({(method, template) for method, template, _ in pve.requests} - UNLISTED) == 21


@pytest.mark.parametrize(
    "wrong",
    [
        {"bios": "uefi"},
        {"machine": "i440fx"},
        {"efidisk0": "disks:1,efitype=8m"},
        {"scsi0": "disks:0,import_from=files:import/x.qcow2"},
        {"net0": "virtio=01:00:00:00:00:01"},
        {"cores": 0},
        {"name": "no_underscores"},
        {"colour": "blue"},
    ],
)
def test_the_schema_check_can_fail(pve, wrong):
    if not pve.schema:
        pytest.skip(pve_schema.ABSENT)
    values = {"vmid": "100", "pool": POOL} | {key: str(value) for key, value in wrong.items()}
    with pytest.raises(Refusal) as refused:
        pve.answer("POST", "/nodes/pve1/qemu", values, None)
    assert refused.value.errors.keys() == wrong.keys()
    pve.violations.clear()


@both_versions
def test_a_guest_gets_the_unchanged_disk_and_its_seed_and_leaves_nothing(lab, pve, release):
    disk = release.qcow2
    with lab(Hardware(secure_boot=True, disk_controller="virtio-scsi")) as start:
        with start() as machine:
            assert sorted(pve.volumes.values()) == [b"a seed", disk.read_bytes()]
            assert any(volid.endswith(f"-{files.sha256(disk)}.qcow2") for volid in pve.volumes)
            (vm,) = pve.vms.values()
            assert (vm.pool, machine.running()) == (POOL, True)
            assert vm.config["scsi0"].endswith("size=20G")
            assert vm.config["efidisk0"].endswith("efitype=4m,pre-enrolled-keys=1")
        assert (pve.vms, list(pve.volumes.values())) == ({}, [disk.read_bytes()])
    assert (pve.volumes, labs.existing()) == ({}, [])


def test_a_raw_disk_is_unpacked_and_a_seed_for_virtio_blk_goes_in_as_a_disk(lab, pve):
    with lab(Hardware(disk_format="raw", seed_bus="virtio-blk")) as start, start():
        assert sorted(pve.volumes.values()) == [b"a raw disk", b"a seed"]
        assert all(volid.startswith("files:import/") and volid.endswith(".raw") for volid in pve.volumes)
        assert "cdrom" not in pve.vms[100].config["virtio2"]


def test_check_vm_reads_back_the_declared_hardware_and_what_is_wrong_with_it(lab):
    same = {"firmware", "secure_boot", "machine", "disk_controller", "vcpus", "memory_mib", "guest_agent"}
    broken = [set(each.wrong) - {"datasource"} for each in FULL for _ in each.guests]
    with lab(*GUESTS) as start:
        for number, declared in enumerate(GUESTS):
            with start(number) as machine:
                ran = support.run_cli("guest", "check-vm", machine.definition, "--json")
            facts = ran.json["vms"][0]["facts"]
            assert {key: facts[key] for key in same} == declared.model_dump(include=same)
            assert facts["nic_models"] == [declared.nic_model]
            assert {each["field"] for each in ran.errors} == broken[number]


def test_the_machine_shows_disturbances_links_and_the_agent(lab, pve):
    with lab(Hardware(guest_agent=True)) as start, start() as machine:
        (vm,) = pve.vms.values()
        wired = vm.config["net0"]
        machine.set_link(False)
        assert vm.config["net0"] == f"{wired},link_down=1"
        machine.set_link(True)
        assert vm.config["net0"] == wired

        program = {"path": "/usr/bin/true"}
        assert machine.ask_agent("guest-info")["return"]["supported_commands"][0]["enabled"] is False
        assert "disabled" in machine.ask_agent("guest-exec", program)["error"]["desc"]
        vm.agent_offers_exec = True
        assert machine.ask_agent("guest-exec", program) == {"return": {"pid": 77}}
        pve.once("POST", "/exec", Refusal(403, "Permission check failed"))
        with pytest.raises(api.Refused):
            machine.ask_agent("guest-exec", program)

        assert machine.disturbances() == []
        vm.pid, vm.qmpstatus = 1, "io-error"
        assert machine.disturbances() == ["a new QEMU process", "the state io-error"]
        vm.pid = None
        assert (machine.disturbances(), machine.running()) == (["a shutdown"], False)


def test_a_node_without_kvm_emulates(lab, pve):
    pve.flags = "fpu"
    with lab(Hardware()) as start, start():
        assert pve.vms[100].config["kvm"] == "0"


@pytest.mark.parametrize(
    ("changes", "field", "unsupported"),
    [
        ({"arch": "aarch64"}, "arch", True),
        ({"machines": ["i440fx"]}, "machine", True),
        ({"flags": "fpu svm cx16 lahf_lm pni"}, "cpu_flags", True),
        ({"cpu_types": ["kvm64"]}, "cpu_flags", True),
        ({"version": "8.3"}, "version", False),
        ({"pools": []}, "pool", False),
        ({"vms": {100: Vm({"name": "omnia-lab-00000000-kcp1"})}}, "pool", False),
        ({"storages": {"files": "iso", "disks": "images"}}, "file_storage", False),
        ({"storages": {"files": "iso,import"}}, "disk_storage", False),
        ({"free_gib": 19}, "disk_storage", False),
        ({"free_memory_gib": 1}, "memory", False),
    ],
)
def test_a_node_that_will_not_do_is_only_read(lab, pve, changes, field, unsupported):
    vars(pve).update(changes)
    with pytest.raises(Failure) as refused, lab(Hardware()):
        pass
    assert [(each.stage, each.field) for each in refused.value.findings] == [("provider", field)]
    assert isinstance(refused.value, Unsupported) == unsupported
    assert {method for method, *_ in pve.requests} == {"GET"}


@both_versions
def test_all_that_is_wrong_with_the_token_is_said_at_once(lab, pve):
    pve.acl[f"/pool/{POOL}"] -= {"VM.Monitor", "VM.GuestAgent.Unrestricted"}
    pve.acl["/storage/files"].remove("Datastore.Allocate")
    pve.acl["/"] = {"VM.Allocate"}
    agent = {"8.4": "VM.Monitor", "9.1": "VM.GuestAgent.Unrestricted"}[pve.version]
    with pytest.raises(Failure) as refused, lab(Hardware(guest_agent=True)):
        pass
    assert [each.message for each in refused.value.findings] == [
        f"The token lacks {agent} on /pool/{POOL}.",
        "The token lacks Datastore.Allocate on /storage/files.",
        "The token may create and remove VMs outside the pool.",
    ]


@pytest.mark.parametrize(
    ("method", "ending"), [("POST", "/upload"), ("POST", "/qemu"), ("PUT", "/resize"), ("POST", "/start")]
)
@pytest.mark.parametrize("how", [pytest.param("refused", marks=pytest.mark.slow), "task fails", "reply lost"])
def test_a_failure_at_any_step_removes_ours_and_keeps_theirs(lab, pve, method, ending, how):
    def lose_the_reply(usual):
        pve.tasks[usual()].work()
        raise Hangup

    mishaps = {
        "refused": Refusal(403, "Permission check failed (/sdn/zones/localnetwork/vmbr1, SDN.Use)"),
        "task fails": lambda _: pve.task("any", lambda: "No space left on device"),
        "reply lost": lose_the_reply,
    }
    pve.vms[100], pve.volumes["files:iso/theirs.iso"] = Vm({"name": "theirs"}, pid=1), b"theirs"
    with pytest.raises(Failure), lab(Hardware()) as start:
        pve.once(method, ending, mishaps[how])
        with start():
            pass
    assert (pve.vms, list(pve.volumes)) == ({100: Vm({"name": "theirs"}, pid=1)}, ["files:iso/theirs.iso"])


@pytest.mark.parametrize("kind", ["qmcreate", "imgcopy"])
def test_what_was_still_being_made_at_an_interruption_is_removed(lab, pve, monkeypatch, kind):
    waiting = api.Api.wait_for

    def interrupted(self, task):
        if f":{kind}:" in task:
            monkeypatch.setattr(api.Api, "wait_for", waiting)
            raise KeyboardInterrupt
        return waiting(self, task)

    monkeypatch.setattr(api.Api, "wait_for", interrupted)
    with pytest.raises(KeyboardInterrupt), lab(Hardware()) as start, start():
        pass
    assert all(task.exitstatus == "OK" for task in pve.tasks.values())
    assert (pve.vms, pve.volumes) == ({}, {})


def test_lab_down_finishes_a_clean_up_that_could_not_tell(lab, pve):
    with pytest.raises(Failure, match="may be left on"), lab(Hardware()) as start, start():
        pve.pools = []
        pve.vms[200] = Vm(dict(pve.vms[100].config), pool="production")  # a clone that someone keeps
        pve.vms[201] = Vm({"name": "omnia-lab-00000000-kcp1"})
    assert support.run_cli("release", "lab", "down").code == 9
    assert list(pve.vms) == [100, 200, 201]
    pve.pools = [POOL]
    assert support.run_cli("release", "lab", "down").code == 0
    assert (list(pve.vms), pve.volumes, labs.existing()) == ([200, 201], {}, [])
