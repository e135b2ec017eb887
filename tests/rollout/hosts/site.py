"""An operator's folder beside the test hosts, and the real command run from it."""

import json
import subprocess
import sys
from contextlib import contextmanager

from omnia_guest.core import documents, files, process, wait
from omnia_guest.core.findings import Stage
from omnia_guest.evidence.signing import keys

from tests.rollout.pki import certificates
from tests.support import Ran

MAIN = "import sys; from omnia_guest.cli.rollout.main import main; sys.exit(main())"


def said(ran):
    return " ".join(f"{each['node']}: {each['message']}" for each in ran.json["findings"])


class Site:
    def __init__(self, network):
        self.network, self.folder = network, network.folder / "operator"
        self.folder.mkdir()
        self.env = {}
        self.here, self.vip = f"{network.subnet}.1", f"{network.subnet}.100"
        keys.generate(self.folder / "release.key")
        certificates(self.folder, self.here, self.vip)
        ssh = {"identity": str(network.identity), "known_hosts": str(network.known_hosts)}
        self.base = {"key": "release.pub", "state": "state", "artifact_ca": "ca.crt", "ssh": ssh}
        self.trust = {
            f"etc/site/{name}": (self.folder / name).read_text() for name in ("ca.crt", "server.crt")
        }

    def write(self, name, value):
        files.write(self.folder / name, documents.dump_yaml(value))

    def amend(self, **changes):
        """Change keys of rollout.yml. In a section, None removes a key."""
        settings = documents.read_yaml(self.folder / "rollout.yml").data
        for key, value in changes.items():
            if isinstance(value, dict):
                value = {k: v for k, v in {**settings.get(key, {}), **value}.items() if v is not None}
            settings[key] = value
        self.write("rollout.yml", settings)

    def sign(self, manifest):
        self.write("update.yml", manifest)
        self.expect(0, "sign update.yml --key release.key --ca ca.crt")

    @contextmanager
    def started(self, words, **streams):
        print(f"$ omnia-rollout {words}", flush=True)
        argv = [*process.TIED, sys.executable, "-c", MAIN, *words.split()]
        streams = streams or {"stdout": subprocess.DEVNULL}
        env = {"no_proxy": "*", "OMNIA_GUEST_STATE": str(self.folder / "logs"), **self.env}
        with (
            self.network.inside(),
            process.spawn(argv, stage=Stage.ROLLOUT, cwd=self.folder, env=env, **streams) as child,
        ):
            yield child

    def expect(self, code, words):
        with self.started(f"{words} --json", stdout=subprocess.PIPE) as child:
            ran = Ran(None, child.communicate(timeout=3600)[0].decode(), "")
        for finding in ran.json["findings"]:
            print(f"{finding['severity']}: {finding['node'] or ''} {finding['message']}", flush=True)
        assert child.returncode == code, json.dumps(ran.json["findings"], indent=1)
        return ran

    def kill_at(self, words, step, subject, delay=1.5):
        """Run a command, and end it with SIGKILL once the journal has the intent of that step."""
        known = len(self.journal())

        def reached():
            assert child.poll() is None, f"it ended before {step} of {subject}"
            return any(
                (each.get("step"), each.get("subject")) == (step, subject) for each in self.journal()[known:]
            )

        with self.started(words) as child:
            assert wait.until(reached, timeout=3600, interval=0.1)
            # Let the step get under way, unless it is a very short one.
            entries = len(self.journal())
            wait.until(lambda: len(self.journal()) > entries, timeout=delay, interval=0.05)
            child.kill()
            print("(killed with SIGKILL)", flush=True)
            child.wait()

    def journal(self):
        path = self.folder / "state/journal.jsonl"
        return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []

    def steps(self):
        return [(each["subject"], each["step"]) for each in self.journal() if each["event"] == "intent"]
