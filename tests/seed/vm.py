"""One real VM under emulation, on a switch in the test's own network namespace. It has no route out.

def test_it(own_network, tmp_path):
    lan = switch("lan", "192.0.2.1/24")
    vm = Vm(disk(), tmp_path / "vm", site, [port("tap0", lan, site.nodes[0].mac)])
    with vm.booted(write_seeds(site).isos["kcp1"]):
        assert vm.run("hostname") == "kcp1"
"""

import fcntl
import json
import os
import select
import shutil
import struct
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from omnia_guest.core import process, wait
from omnia_guest.core.findings import Stage
from omnia_guest.qualify.lab import accelerator
from omnia_guest.qualify.lab.site import ssh_command
from omnia_guest.qualify.scenarios import hardware

VARIABLE = "OMNIA_TEST_DISK"
FIRMWARE = Path("/usr/share/OVMF")
JUMBO = 9216
TUNSETIFF, PLAIN_TAP = 0x400454CA, 0x1002


def disk():
    if named := os.environ.get(VARIABLE):
        return Path(named).resolve(strict=True)
    for latest in (Path(__file__).parents[2] / "dist/latest").glob("*.qcow2"):
        return latest.resolve()
    pytest.skip(f"needs a disk: run `make release`, or name a qcow2 in {VARIABLE}")


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


def switch(name, address=None):
    """A bridge, on which the test has `address`. Tagged frames pass through it."""
    ip(f"link add {name} mtu {JUMBO} up type bridge")
    if address:
        ip(f"address add {address} dev {name}")
    return name


def port(tap, bridge, mac):
    """A NIC for `Vm`. It outlasts the VM's boots, and ends with the namespace."""
    ip(f"tuntap add {tap} mode tap")
    ip(f"link set {tap} mtu {JUMBO} master {bridge} up")
    return tap, mac


@contextmanager
def vlan(bridge, tag, address):
    """Gives the test `address` on a VLAN of the bridge. A thread sets the tags, as not every kernel can."""
    ends = {name: os.open("/dev/net/tun", os.O_RDWR) for name in (f"plain{tag}", f"tagged{tag}")}
    for name, end in ends.items():
        fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH22x", name.encode(), PLAIN_TAP))
        ip(f"link set {name} mtu {JUMBO} up")
    ip(f"link set tagged{tag} master {bridge}")
    ip(f"address add {address} dev plain{tag}")
    (plain, tagged), header, stop = ends.values(), struct.pack("!HH", 0x8100, tag), threading.Event()

    def relay():
        while not stop.is_set():
            for end in select.select([plain, tagged], [], [], 0.2)[0]:
                frame = os.read(end, 65536)
                with suppress(OSError):  # a link that is down drops it
                    if end == plain:
                        os.write(tagged, frame[:12] + header + frame[12:])
                    elif frame[12:16] == header:
                        os.write(plain, frame[:12] + frame[16:])

    (thread := threading.Thread(target=relay)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
        os.close(plain)
        os.close(tagged)


class Vm:
    """The site's first node. It logs in with `site`, which a test may replace."""

    def __init__(self, image, folder, site, ports, vcpus=2, memory_mib=2048):
        self.folder, self.site, self.ports, self.size = folder, site, ports, (vcpus, memory_mib)
        self.seconds_to_login = []
        folder.mkdir()
        overlay = ["qemu-img", "create", "-qf", "qcow2", "-F", "qcow2", "-b", image, "disk.qcow2", "20G"]
        subprocess.run(overlay, check=True, cwd=folder)
        shutil.copyfile(FIRMWARE / "OVMF_VARS_4M.fd", folder / "variables.fd")

    @contextmanager
    def booted(self, seed):
        """From a login and a finished boot to the end of the block, where the power is cut."""
        console = self.folder / f"console-{len(self.seconds_to_login) + 1}.log"
        console.touch()
        argv, started = self._qemu(seed, console), time.monotonic()
        with process.spawn(argv, stage=Stage.PROVIDER, log=self.folder / "qemu.log", cwd=self.folder) as qemu:

            def ended():
                return qemu.poll() is not None or b"Kernel panic" in console.read_bytes()

            # sshd turns away a client that keeps hanging up, so it is not asked before the console's prompt.
            wait.until(lambda: ended() or b"login:" in console.read_bytes(), timeout=900, interval=1)
            entered = wait.until(lambda: ended() or not self.ssh("true").returncode, timeout=300, interval=2)
            assert entered and not ended(), f"No login: see {console}"
            self.seconds_to_login.append(round(time.monotonic() - started))
            self.ssh("sudo systemctl is-system-running --wait")
            yield self
            self.run("sync")

    def ssh(self, command, site=None, input=""):
        """With a strict check of the host key."""
        program, *words = ssh_command(site or self.site, self.site.nodes[0].address)
        argv = [program, "-oConnectTimeout=60", *words, command]
        return subprocess.run(argv, input=input, capture_output=True, text=True, timeout=600)

    def run(self, command, input=""):
        ran = self.ssh(command, input=input)
        assert ran.returncode == 0, f"{command}: {ran.stdout}{ran.stderr}"
        return ran.stdout.strip()

    def json(self, command):
        return json.loads(self.run(command))

    def _qemu(self, seed, console):
        flags = ",".join(f"+{flag.replace('sse4_', 'sse4.')}" for flag in hardware.X86_64_V2)
        argv = [
            *(*process.TIED, accelerator.EMULATOR, "-accel", "tcg", "-machine", "q35"),
            *(
                "-cpu",
                f"{hardware.BASE_CPU},-svm,{flags}",
                "-smp",
                str(self.size[0]),
                "-m",
                str(self.size[1]),
            ),
            *("-nodefaults", "-display", "none", "-vga", "std", "-serial", f"file:{console.name}"),
            *("-drive", f"if=pflash,format=raw,readonly=on,file={FIRMWARE}/OVMF_CODE_4M.fd"),
            *("-drive", "if=pflash,format=raw,file=variables.fd"),
            *(
                "-drive",
                "if=none,id=root,file=disk.qcow2",
                "-device",
                "virtio-blk-pci,drive=root,bootindex=1",
            ),
        ]
        if seed:
            shutil.copyfile(seed, self.folder / "seed.iso")
            argv += [
                "-drive",
                "if=none,id=cd,format=raw,media=cdrom,file=seed.iso",
                "-device",
                "ide-cd,drive=cd",
            ]
        for tap, mac in self.ports:
            argv += ["-netdev", f"tap,id={tap},ifname={tap},script=no,downscript=no"]
            argv += ["-device", f"virtio-net-pci,netdev={tap},mac={mac},romfile="]
        return argv
