"""Every gate can fail: each check passes on a sound bench, and fails once one thing is spoiled."""

import json
import socket
from contextlib import chdir

import pytest
from omnia_guest.core.wait import Deadline
from omnia_guest.qualify.checks import CHECKS, boot
from omnia_guest.qualify.scenarios import suites

from tests.qualify.benches import failing, guests_say, healthy

PAIR = suites.ONE_NODE.model_copy(update={"guests": suites.ONE_NODE.guests * 2})
WORKER = suites.every_scenario()["one-worker"]
WRONG = suites.WRONG_HARDWARE.wrong
DISABLED = {"error": {"desc": "The command guest-exec has been disabled for this instance"}}


def seen(**changes):
    return lambda bench: bench.seats[-1].seen.update(changes)


def machine(**changes):
    return lambda bench: vars(bench.seats[-1].machine).update(changes)


def agent(command, reply):
    return lambda bench: bench.seats[-1].machine.agent.update({command: reply})


def offers(enabled):
    return agent(
        "guest-info", {"return": {"supported_commands": [{"name": "guest-exec", "enabled": enabled}]}}
    )


def says(output):
    return lambda bench: guests_say(bench, output)


def body(**changes):
    return lambda bench: bench.product.site.body.update(changes)


def node(index=-1, **changes):
    return lambda bench: bench.product.site.body["nodes"][index].update(changes)


def facts(**changes):
    return lambda bench: bench.product.site.body["nodes"][-1]["facts"].update(changes)


def exits(code, *fields, **more):
    return lambda bench: setattr(bench.product, "site", failing(bench.product.site, code, *fields, **more))


def offline_exits(code, *fields, **more):
    return lambda bench: setattr(
        bench.product, "offline", failing(bench.product.offline, code, *fields, **more)
    )


def on_ahv(**changes):
    def step(bench):
        lease = f"ADDRESS={bench.seats[0].guest.node.address} HOSTNAME=kcp1"
        usual = {"hostname": "kcp1", "manufacturer": "Nutanix", "product": "AHV", "leases": lease}
        usual |= {"uuid": "1234", "instance_id": "1234"}
        guests_say(bench, "".join(f"{key}={value}\n" for key, value in (usual | changes).items()))

    return step


def benchmarked(*results, nodes=("kcp1", "kcp2")):
    listed = enumerate(results or ("passed", "exception", "manual"), 1)
    checks = [{"node": n, "id": f"2.{at}", "title": "", "result": each} for at, each in listed for n in nodes]
    return body(cis={"benchmark": "1.12", "checks": checks})


def kubectl_lists(ready="True", name="127.0.0.1", labels=(), taints=()):
    status = {"conditions": [{"type": "Ready", "status": ready}]}
    item = {"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}, "status": status}
    return says(json.dumps({"items": [item]}))


def keys_on(*names):
    return lambda bench: setattr(bench, "shell", lambda seat, _: "ca.key" * (seat.name in names))


def status_exits(code, *fields):
    def step(bench):
        broken = failing(bench.product.site, code, *fields, node="kcp2")
        bench.product.on_site = lambda command, *_: broken if command == "status" else bench.product.site

    return step


def cut_off(bench):
    bench.cut_off = bench.seats[0]


# By check: its scenario, and what turns a ready cluster into what that check wants to find.
SOUND = {
    "configure-group": [WORKER],
    "worker-registered": [WORKER, kubectl_lists()],
    "worker-holds-no-key": [WORKER, keys_on("kcp1")],
    "kubelet-stopped": [WORKER, status_exits(7, "services")],
    "seed-plugged": [suites.LATE_SEED, machine(text="Starting omnia-guest-find-seed.service")],
    "cis": [PAIR, benchmarked()],
    "agent-restricted": [suites.AGENT, offers(False), agent("guest-exec", DISABLED)],
    "agent-unrestricted": [suites.AGENT, agent("guest-exec", {"return": {}}), exits(4, "guest_agent")],
    "platform": [suites.every_scenario()["nutanix-ahv-look-alike"], on_ahv()],
    "check-vm-alone": [suites.BIOS, offline_exits(4, "firmware")],
    "refused": [suites.WRONG_HARDWARE, exits(4, *WRONG)],
    "unchanged": [suites.WRONG_HARDWARE, says("")],
    "last-words": [suites.NO_SEED, machine(text="omnia-guest: no seed found")],
    "unreachable": [suites.NO_SEED, exits(5, "ssh", fix="Attach the seed.")],
    "never-booted": [suites.BIOS, machine(text="Booting from Hard Disk...")],
    "other-group-refused": [PAIR, exits(8, "group")],
    "out-of-scope-refused": [
        PAIR,
        exits(8, "group", owner="appliance-owner"),
        offline_exits(8, "command", owner="virtualization-owner"),
    ],
    "link-cut": [
        *(suites.THREE_NODES, says("ok"), exits(5, "ssh")),
        *(node(0, reachability="unreachable", holds_vip=None), node(1, holds_vip=True)),
    ],
    "link-restored": [suites.THREE_NODES, cut_off, says("ok")],
    "api-broken": [
        suites.THREE_NODES,
        says("7"),
        exits(7, "readyz", node="kcp3"),
        node(application="not-ready"),
    ],
}
SPOILED = [
    ("configure-group", node(application="not-ready"), "kcp2 is configured and not-ready"),
    ("worker-registered", kubectl_lists(name="other"), "and not kcp2"),
    ("worker-registered", kubectl_lists("Unknown"), "Ready Unknown"),
    ("worker-registered", kubectl_lists(labels=["node-role.kubernetes.io/control-plane"]), "has the roles"),
    ("worker-registered", kubectl_lists(taints=["NoSchedule"]), "NoSchedule"),
    ("worker-holds-no-key", keys_on("kcp1", "kcp2"), "kcp2 holds ca.key"),
    ("worker-holds-no-key", keys_on(), "finds no key"),
    ("kubelet-stopped", status_exits(7, "node_ready"), "must report services"),
    ("kubelet-stopped", body(changes=["join"]), "must change nothing"),
    ("seed-plugged", machine(text="systemd"), "did not look for its seed"),
    ("seed-plugged", machine(text="omnia-guest-find-seed: no seed found"), "too soon"),
    ("secure-boot", seen(secure_boot="0"), "not enforced"),
    ("secure-boot", seen(setup_mode="1"), "not enforced"),
    ("secure-boot", seen(microsoft_keys="0"), "Microsoft"),
    ("root-grown", seen(root_bytes=str(3 << 30)), "3.0 GiB"),
    ("no-failed-unit", seen(failed_units="ssh.service"), "ssh.service"),
    ("clones-differ", seen(machine_id="id1"), "same machine_id"),
    ("clones-differ", seen(host_key="key1"), "same host_key"),
    ("clones-differ", seen(machine_id=""), "no machine_id"),
    ("clones-differ", lambda bench: bench.seats.pop(), "no clone"),
    ("no-reset", machine(events=["SHUTDOWN"]), "SHUTDOWN"),
    ("undisturbed", machine(events=["RESET"]), "RESET"),
    ("undisturbed", seen(boot_id="another"), "booted again"),
    ("console", machine(text="systemd\nKernel panic - not syncing"), "panic"),
    ("console", machine(text=""), "no boot"),
    ("platform", on_ahv(hostname="omnia-guest"), "its hostname"),
    ("platform", on_ahv(product="Standard PC"), "its product"),
    ("platform", on_ahv(instance_id="other"), "its instance_id"),
    ("platform", on_ahv(leases=""), "its DHCP leases"),
    ("validate", exits(4, "machine"), "machine"),
    ("configure", exits(6), "exited with 6"),
    ("configure", body(checks=[]), "no readiness check"),
    ("configure", node(application="not-ready"), "not-ready"),
    ("cis", exits(6, "cis"), "exited with 6"),
    ("cis", body(cis=None), "no CIS checks"),
    ("cis", benchmarked("passed", "fine"), "no CIS checks"),
    ("cis", benchmarked("passed", "failed"), "not read: 2.2"),
    ("cis", benchmarked("unknown", "passed"), "not read: 2.1"),
    ("cis", benchmarked("manual", "exception"), "no CIS check passed on kcp1"),
    ("cis", benchmarked(nodes=["kcp1"]), "no CIS check passed on kcp2"),
    ("hardware-as-declared", facts(disk_controller="sata"), "disk_controller"),
    ("hardware-as-declared", facts(secure_boot=None), "secure_boot"),
    ("hardware-as-declared", facts(cpu_flags=[]), "popcnt"),
    ("hardware-as-declared", facts(memory_mib=4000), "memory_mib"),
    ("hardware-as-declared", node(facts=None), "no facts"),
    ("check-vm", facts(machine="i440fx"), "machine is q35 in the definition and i440fx"),
    ("check-vm", facts(secure_boot=None), "secure_boot"),
    ("check-vm", facts(cpu_model="Xeon"), "cpu_model"),
    ("check-vm", facts(memory_mib=1000), "memory_mib"),
    ("check-vm", offline_exits(4, "machine"), "must refuse nothing"),
    ("check-vm-alone", offline_exits(4, "machine"), "must refuse firmware"),
    ("agent-restricted", offers(True), "offers guest-exec"),
    ("agent-restricted", agent("guest-exec", {"return": {"pid": 9}}), "not refused"),
    ("agent-restricted", agent("guest-exec", {"error": {"desc": "timed out"}}), "not refused"),
    ("agent-restricted", machine(agent={}), "did not carry out guest-info"),
    ("agent-unrestricted", agent("guest-exec", DISABLED), "did not carry out guest-exec"),
    ("agent-unrestricted", exits(5, "guest_agent"), "must exit with 4"),
    *(("refused", exits(4, *set(WRONG) - {each}), f"must report {each}") for each in WRONG),
    ("refused", exits(4, *WRONG, "firmware"), "Nothing is wrong with firmware"),
    ("refused", exits(4, *WRONG, owner="omnia"), "given to omnia"),
    ("refused", body(changes=["swap"]), "must report no change"),
    ("unchanged", says("/etc/kubernetes/pki\n"), "/etc/kubernetes/pki"),
    ("last-words", machine(text="booting"), "did not print"),
    ("unreachable", exits(4, "ssh"), "must exit with 5"),
    ("unreachable", exits(5, "ssh", fix="Try again."), "does not mention 'seed'"),
    ("unreachable", exits(5, "ssh", fix="seed", owner="omnia"), "given to omnia"),
    ("never-booted", machine(text="Linux version 6"), "started its kernel"),
    ("never-booted", machine(events=["RESET"]), "RESET"),
    ("other-group-refused", exits(6, "group"), "must exit with 8"),
    ("out-of-scope-refused", exits(8, "group"), "name appliance-owner"),
    ("out-of-scope-refused", offline_exits(2, "command"), "name virtualization-owner"),
    ("link-cut", says(""), "no other guest served"),
    ("link-cut", exits(7, "ssh"), "must exit with 5"),
    ("link-cut", exits(5, "ssh", owner="cluster-administrator"), "not virtualization-owner"),
    ("link-cut", node(reachability="unreachable"), "calls the guests"),
    ("link-cut", node(holds_vip=True), "2 guests hold the VIP"),
    ("link-restored", says(""), "did not answer again"),
    ("link-restored", exits(7, "etcd_health"), "exited with 7"),
    ("link-restored", lambda bench: setattr(bench, "cut_off", None), "no link was cut"),
    ("api-broken", says(""), "did not stop"),
    ("api-broken", exits(6, "readyz", node="kcp3"), "must exit with 7"),
    ("api-broken", node(application="ready"), "'configured', 'ready'"),
    ("api-broken", node(configuration="partial"), "partial"),
]


def sound(check):
    scenario, *steps = SOUND.get(check, [PAIR])
    bench = healthy(scenario)
    for step in steps:
        step(bench)
    return bench


@pytest.mark.parametrize(("check", "spoil", "words"), SPOILED)
def test_a_check_fails_when_it_should(check, spoil, words, monkeypatch):
    monkeypatch.setattr(boot, "LATE_SECONDS", 0)
    assert CHECKS[check](sound(check))
    bench = sound(check)
    spoil(bench)
    with pytest.raises(AssertionError, match=words):
        CHECKS[check](bench)


def test_each_check_is_made_to_fail_and_is_used():
    assert {check for check, _, _ in SPOILED} | {"boot", "confined"} == set(CHECKS)
    assert {check for each in suites.every_scenario().values() for check in each.checks} == set(CHECKS)


def test_the_drills_cut_the_holders_link_and_restore_it():
    bench = sound("link-cut")
    CHECKS["link-cut"](bench)
    assert [seat.machine.link for seat in bench.seats] == [False, True, True]
    bench.product.site = healthy(suites.THREE_NODES).product.site
    CHECKS["link-restored"](bench)
    assert all(seat.machine.link for seat in bench.seats)


def test_cis_asks_again_for_what_could_not_be_read_and_leaves_the_word_on_the_vip():
    bench, restarting = sound("cis"), sound("cis")
    for step in (benchmarked("passed", "unknown"), exits(7, "cis")):
        step(restarting)
    replies, about_the_vip = [restarting.product.site, bench.product.site], object()
    bench.product.on_site, bench.reply = lambda *_: replies.pop(0), about_the_vip
    bench.plan.patience = lambda seconds: seconds if seconds > 60 else 0
    said = CHECKS["cis"](bench)
    assert said.endswith("1 passed on every node; exceptions: 2.2; left to a person: 2.3")
    assert (len(bench.cis.checks), bench.reply) == (6, about_the_vip)


def test_confined_fails_with_no_wall_and_with_nothing_to_hide(tmp_path):
    bench = healthy(PAIR)
    bench.plan.folder = tmp_path
    with pytest.raises(AssertionError, match="sees no monitor"):
        CHECKS["confined"](bench)
    with socket.socket(socket.AF_UNIX) as monitor, chdir(tmp_path):
        monitor.bind("qmp.sock")
        with pytest.raises(AssertionError, match=r"the product can see .*qmp\.sock"):
            CHECKS["confined"](bench)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (machine(), "did not answer in 0 s"),
        (machine(on=False), "powered off"),
        (machine(text="(initramfs) "), "emergency"),
    ],
)
def test_waiting_for_a_boot_ends(spoil, words):
    bench = healthy(suites.ONE_NODE)
    spoil(bench)
    with pytest.raises(AssertionError, match=words):
        boot.watch(bench.seats[0], Deadline(0), "answer", lambda: False)
