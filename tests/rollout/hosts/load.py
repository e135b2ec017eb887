"""Work that goes on during a rollout: jobs on every node, and a client of the OIM's endpoint."""

import http.client
import ssl
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise

FEEDER = """\
while [ ! -e /tmp/stop ]; do
    submitted=$(date +%s.%N)
    times=$(srun --quiet --nodelist "$1" sh -c 'date +%s.%N; sleep 4; date +%s.%N')
    echo "$1" $? "$submitted" $times >>/tmp/jobs
done
"""


@dataclass
class Job:
    node: str
    submitted: float
    started: float
    ended: float


@contextmanager
def jobs_on(controller, nodes):
    """One job after another on each node. Every one of them must succeed."""
    jobs = []
    controller.sh("rm -f /tmp/stop /tmp/jobs; cat >/tmp/feed", input=FEEDER)
    for node in nodes:
        controller.sh(f"systemd-run --collect --unit=feed-{node} sh /tmp/feed {node}")
    try:
        yield jobs
        controller.sh("touch /tmp/stop; while systemctl -q is-active 'feed-*'; do sleep 0.5; done")
    finally:
        controller.sh("systemctl stop 'feed-*'; scancel --user root")
    for line in controller.out("cat /tmp/jobs").splitlines():
        node, status, *times = line.split()
        assert status == "0", f"a job was lost: {line}"
        jobs.append(Job(node, *map(float, times)))


@dataclass
class Writes:
    acknowledged: dict = field(default_factory=dict)  # the time of each, by id

    @property
    def longest_gap(self):
        times = list(self.acknowledged.values())
        return max(later - earlier for earlier, later in pairwise(times))


@contextmanager
def writing(site):
    writes, done = Writes(), threading.Event()
    tls = ssl.create_default_context(cafile=site.folder / "ca.crt")

    def write():
        name = f"write-{time.time_ns()}"
        connection = http.client.HTTPSConnection(site.vip, 8443, timeout=2, context=tls)
        try:
            connection.request("POST", f"/{name}")
            if connection.getresponse().status == 200:
                writes.acknowledged[name] = time.monotonic()
        except (OSError, http.client.HTTPException):
            pass
        finally:
            connection.close()

    def poll():
        with site.network.inside():
            while not done.wait(0.2):
                write()

    client = threading.Thread(target=poll)
    client.start()
    try:
        yield writes
    finally:
        done.set()
        client.join()
