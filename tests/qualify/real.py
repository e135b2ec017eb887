"""Real labs, on a blank disk, for tests that need one to be running."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from omnia_guest.qualify.lab import labs
from omnia_guest.qualify.scenarios.hardware import Hardware
from omnia_guest.qualify.scenarios.scenario import Scenario

# SeaBIOS gives up on a blank disk sooner than OVMF does.
QUICK = Scenario(
    name="quick", summary="", guests=[Hardware(firmware="bios", memory_mib=64)], checks=["boot", "console"]
)
KEEPER = f"""
import sys
from omnia_guest.cli.release.main import main
from omnia_guest.qualify import accelerator, scenario, suites
accelerator.detect = lambda: accelerator.Accelerator("tcg", "chosen by the test")
suites.suites = lambda: {{"smoke": [scenario.Scenario.model_validate_json({QUICK.model_dump_json()!r})]}}
sys.exit(main())
"""


def processes_in(namespace):
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "ns/pid").readlink() == namespace:
                found[process] = (process / "comm").read_text().strip()
        except OSError:
            continue
    return found


def alive(process):
    """Its command line, which is empty once it has ended."""
    try:
        return (process / "cmdline").read_bytes()
    except OSError:
        return b""


@contextmanager
def kept_lab(blank, tmp_path, *options, within=()):
    """`qualify --keep` in a process of its own, once its guest has failed and is being kept."""
    qualify = ["qualify", blank, "--key", tmp_path / "keys/release.key", "--keep", *options]
    argv = [*within, sys.executable, "-c", KEEPER, *qualify]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as owner:
        try:
            said = ""
            while "The guests stay up" not in said:
                said += (line := owner.stderr.readline())
                assert line, said
            (lab,) = [each for each in labs.existing() if each.ledger().owner == owner.pid]
            yield owner, lab, processes_in(Path(f"/proc/{lab.first_process()}/ns/pid").readlink())
        finally:
            owner.kill()


@contextmanager
def namespace(*command):
    """A network namespace of the test's own. Yields a process that is in it, and the words to enter it."""
    argv = ["unshare", "--net", "sh", "-c", 'ip link set lo up; echo; exec "$@"', "sh"]
    with subprocess.Popen([*argv, *(command or ["sleep", "3600"])], stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            yield holder, entering(holder.pid)
        finally:
            holder.kill()


def entering(pid):
    return ["nsenter", f"--net=/proc/{pid}/ns/net"]
