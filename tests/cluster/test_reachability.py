"""Every way to log in and to fail at it, against the disk's own sshd."""

import getpass
import os
import sys
import time
from contextlib import contextmanager

import asyncssh
import pytest
from omnia_guest.core import process, wait
from omnia_guest.core.findings import Stage

from tests.cluster.nodes import Network, run
from tests.cluster.site import Site, paced, states

pytestmark = pytest.mark.cluster
ADMINISTRATOR, OWNER = "cluster-administrator", "virtualization-owner"
PASSPHRASE = "correct horse battery"
SERVERS = """\
import socket, threading, time
def serve(port, greeting):
    server, clients = socket.create_server(("", port)), []
    while True:
        clients.append(server.accept()[0])
        clients[-1].sendall(greeting)
for port, greeting in ((25, b"220 mail ready\\r\\n"), (2200, b"")):
    threading.Thread(target=serve, args=(port, greeting)).start()
"""
# A second sshd limits clients at once, and a third forwards nothing. The first forgives failed logins.
SET_UP = """\
set -e
cat >/run/servers.py
echo 'PerSourcePenalties no' >/etc/ssh/sshd_config.d/00-forgive.conf
systemctl restart ssh
systemd-run --quiet python3 /run/servers.py
systemd-run --quiet /usr/sbin/sshd -D -p 2201 -o 'PerSourcePenalties=authfail:600 min:1'
systemd-run --quiet /usr/sbin/sshd -D -p 2202 -o AllowTcpForwarding=no
useradd --password '*' --no-create-home guest
install -D -m 644 -t /home/guest/.ssh /home/omnia/.ssh/authorized_keys
nft 'add table ip test; add chain ip test in { type filter hook input priority 0; }'
nft add rule ip test in tcp dport 2222 drop
until [ "$(ss -Hltn4 | grep -cE ':(25|220[012]) ')" = 4 ]; do sleep 0.1; done
"""


@pytest.fixture(scope="module")
def network(tree):
    with Network(tree) as network:
        for node in network.add("kcp1", "bastion"):
            node.sh(SET_UP, input=SERVERS, timeout=60)
        yield network


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Neither the keys nor the agent of whoever runs the tests."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    monkeypatch.delenv("OMNIA_GUEST_SSH_PASSPHRASE", raising=False)
    (tmp_path / ".ssh").mkdir()
    return tmp_path


def site_with(network, **ssh):
    return Site(network, network.nodes[:1], ssh=ssh)


def refusal(site, **options):
    ran = site.fails(5, "validate", **options)
    (error,) = ran.errors
    assert error["node"] == "kcp1" and states(ran.json, "reachability") == ["unreachable"]
    return error


def new_key(path, key=None, passphrase=None):
    key = key or asyncssh.generate_private_key("ssh-ed25519")
    path.touch(0o600)
    key.write_private_key(path, passphrase=passphrase, **({"rounds": 4} if passphrase else {}))
    key.write_public_key(f"{path}.pub")
    return str(path)


@contextmanager
def agent(home, monkeypatch, *keys):
    socket = home / "agent"
    with process.spawn(["ssh-agent", "-D", "-a", socket], stage=Stage.PROVIDER, log=home / "agent.log"):
        assert wait.until(socket.exists, timeout=30, interval=0.05)
        run("ssh-add", *keys, env={"SSH_AUTH_SOCK": str(socket)})
        monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
        yield


@pytest.mark.parametrize(
    ("ssh", "reason", "owner"),
    [
        ({"port": 2299}, "refused", OWNER),
        ({"port": 2222}, "timeout", OWNER),
        ({"port": 2200}, "timeout", OWNER),
        ({"port": 25}, "not-ssh", OWNER),
        ({"user": "guest"}, "no-sudo", ADMINISTRATOR),
        ({"user": "nobody-here"}, "key-refused", ADMINISTRATOR),
        ({"known_hosts": os.devnull}, "host-key-unknown", ADMINISTRATOR),
        ({"jump": "bastion.invalid"}, "name", ADMINISTRATOR),
        ({"jump": "omnia@10.77.0.12:2299"}, "refused", ADMINISTRATOR),
        ({"jump": "omnia@10.77.0.12", "port": 2299}, "refused", OWNER),
        ({"jump": "omnia@10.77.0.12:2202"}, "not-forwarded", ADMINISTRATOR),
    ],
    ids=str,
)
def test_each_failure_has_its_class_and_owner(network, ssh, reason, owner):
    slow = ssh.get("port") in (2222, 2200, 25)
    error = refusal(site_with(network, **ssh), tuning=paced(request=2 if slow else 20))
    assert (error["found"], error["owner"]) == (reason, owner)


def test_a_silent_guest_gets_the_profile_mistakes_that_look_like_silence(network):
    network.nodes[0].link(False)
    try:
        run("nsenter", f"--net={network.namespace}", "ip", "neighbour", "flush", "all")
        error = refusal(site_with(network))
    finally:
        network.nodes[0].link(True)
    assert (error["found"], error["owner"]) == ("route", OWNER)
    assert all(words in error["fix"] for words in ("BIOS", "NIC model", "CPU model", "no seed"))


@pytest.mark.parametrize("kind", ["ssh-ed25519", "ecdsa-sha2-nistp256"])
def test_a_changed_host_key_is_refused_even_with_trust_on_first_use(network, home, kind):
    line = f"10.77.0.11 {asyncssh.generate_private_key(kind).export_public_key().decode()}"
    (home / "known").write_text(line)
    error = refusal(site_with(network, known_hosts=str(home / "known"), accept_new_host_keys=True))
    assert (error["found"], error["owner"]) == ("host-key-changed", OWNER)
    assert (home / "known").read_text() == line


def test_trust_on_first_use_remembers_the_key(network, home):
    site_with(network, known_hosts=str(home / "known"), accept_new_host_keys=True).ok("validate")
    site_with(network, known_hosts=str(home / "known")).ok("validate")


def test_a_refused_key_and_the_penalty_for_it_are_told_apart(network, home):
    site = site_with(network, identity=new_key(home / "other"), port=2201)
    assert refusal(site)["found"] == "key-refused"
    assert wait.until(lambda: refusal(site)["found"] == "throttled", timeout=30)


def test_the_agent_alone_is_enough(network, home, monkeypatch):
    site = site_with(network, identity=None)
    assert refusal(site)["found"] == "key-refused"
    with agent(home, monkeypatch, network.identity):
        site.ok("validate")
    assert refusal(site)["found"] == "key-refused"  # its socket is gone


def test_a_crowded_agent_does_not_use_up_the_tries(network, home, monkeypatch):
    locked = new_key(home / "locked", network.key, PASSPHRASE)
    with agent(home, monkeypatch, *(new_key(home / f"key{n}") for n in range(8)), network.identity):
        site_with(network).ok("validate")
        site_with(network, identity=locked).ok("validate")
        assert refusal(site_with(network, identity=None))["found"] == "key-refused"


def test_an_encrypted_key_takes_its_passphrase_from_the_environment(network, home, monkeypatch):
    site = site_with(network, identity=new_key(home / "locked", network.key, PASSPHRASE))
    assert refusal(site)["found"] == "key-locked"
    monkeypatch.setenv("OMNIA_GUEST_SSH_PASSPHRASE", "not the right one")
    assert refusal(site)["found"] == "key-locked"
    monkeypatch.setenv("OMNIA_GUEST_SSH_PASSPHRASE", PASSPHRASE)
    site.ok("validate")
    assert PASSPHRASE not in (site.state / "events.jsonl").read_text()


def test_a_person_is_asked_once_and_may_take_their_time(network, home, monkeypatch):
    prompts = []

    def typed(prompt):
        prompts.append(prompt)
        time.sleep(4)
        return PASSPHRASE

    monkeypatch.setattr(getpass, "getpass", typed)
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    new_key(home / ".ssh/id_ed25519", network.key, PASSPHRASE)
    site_with(network, identity=None, jump="omnia@10.77.0.12").ok("validate", tuning=paced(lease=3))
    assert len(prompts) == 1


@pytest.mark.parametrize("block", ["Host 10.77.0.11", "Host kcp1\n  HostName 10.77.0.11"])
def test_the_users_ssh_config_gives_the_key_and_the_jump_host(network, home, block):
    node = network.nodes[0]
    new_key(home / ".ssh/cluster", network.key)
    (home / ".ssh/config").write_text(
        f"{block}\n  ProxyJump gate\nHost gate\n  HostName 10.77.0.12\n  User omnia\n"
        "Host *\n  IdentityFile ~/.ssh/cluster\n  IdentitiesOnly yes\n"
    )
    node.sh("nft add chain ip test walled '{ type filter hook input priority 1; }'")
    try:
        node.sh("nft add rule ip test walled ip saddr 10.77.0.1 tcp dport 22 reject with tcp reset")
        assert refusal(site_with(network))["found"] == "refused"
        site_with(network, identity=None, config=None).ok("validate")
    finally:
        node.sh("nft delete chain ip test walled")


@pytest.mark.parametrize(
    ("text", "field"),
    [
        ("Port twenty-two\n", "ssh.config"),
        ("Host 10.77.0.11 b\n  ProxyJump a\nHost a\n  ProxyJump b\n", "ssh.jump"),
    ],
)
def test_a_bad_ssh_config_is_an_input_error(network, home, text, field):
    (home / "config").write_text(text)
    ran = site_with(network, config=str(home / "config")).fails(2, "validate")
    assert [error["field"] for error in ran.errors] == [field]
