"""What is asked of Pacemaker, against stand-ins for its commands. `hosts/` has the real ones."""

import subprocess
from xml.etree import ElementTree

import pytest
from omnia_guest.rollout.onhost import pacemaker
from omnia_guest.rollout.onhost.common import Refused

MONITOR = """\
<pacemaker-result><resources>
  <resource id="oim" role="{role}" active="true" failed="false"><node name="{node}"/></resource>
</resources></pacemaker-result>
"""


def switch(monkeypatch, constraints, role):
    """Once oim2 is preferred, the resource is there in that role."""

    def moved():
        return "omnia-rollout-prefer-oim2" in constraints

    def wait(*argv, seconds):
        return subprocess.CompletedProcess(argv, 124 if moved() and role == "Starting" else 0, "", "")

    def run(*argv):
        if argv[0] == "crm_mon":
            return MONITOR.format(role=role if moved() else "Started", node="oim2" if moved() else "oim1")
        change = constraints.discard if "--delete" in argv else constraints.add
        change(ElementTree.fromstring(argv[-1]).get("id"))
        return ""

    monkeypatch.setattr(pacemaker, "attempt", wait)
    monkeypatch.setattr(pacemaker, "run", run)
    pacemaker.Cluster({"node": "oim2", "peer": "oim1", "seconds": 5, "options": {"resource": "oim"}}).switch()


def test_the_peer_is_barred_after_a_switch(monkeypatch):
    constraints = {"omnia-rollout-bar-oim2"}
    switch(monkeypatch, constraints, "Started")
    assert constraints == {"omnia-rollout-bar-oim1"}


def test_a_start_that_has_not_ended_leaves_the_way_back_open(monkeypatch):
    constraints = {"omnia-rollout-bar-oim2"}
    with pytest.raises(Refused, match="still at work 5 s after"):
        switch(monkeypatch, constraints, "Starting")
    assert not constraints
