"""Small real packages for the test hosts: one service each, sound or broken."""

import tempfile
from pathlib import Path

from omnia_guest.core import files

from tests.cluster.nodes import run
from tests.rollout.hosts.tree import FILES


def deb(folder, name, version, contents):
    out = folder / f"{name}_{version}.deb"
    control = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: none\nDescription: test\n"
    with tempfile.TemporaryDirectory() as root:
        for path, text in {**contents, "DEBIAN/control": control}.items():
            files.write(Path(root, path), text, mode=0o755 if text.startswith("#!") else 0o644)
        Path(root).chmod(0o755)
        run("dpkg-deb", "--root-owner-group", "-Zgzip", "--build", root, out)
    return {"name": name, "version": version, "file": out.name}


def agent(folder, version):
    """`agent WHAT` fails on a host that has the file /etc/agent-VERSION-WHAT-fails."""
    unit = "[Service]\nExecStart=sh -c 'agent start && exec sleep infinity'\n"
    contents = {
        "usr/bin/agent": f"#!/bin/sh\ntest ! -e /etc/agent-{version}-$1-fails\n",
        "usr/lib/systemd/system/agent.service": unit,
    }
    return deb(folder, "agent", version, contents)


def oim(folder, version):
    unit = "[Service]\nUser=postgres\nExecStart=/usr/bin/oim-standin\n"
    contents = {
        "usr/bin/oim-standin": (FILES / "oim-standin").read_text(),
        "usr/lib/systemd/system/oim-standin.service": unit,
        "etc/omnia/omnia.env": f'OMNIA_VERSION="{version}"\n',
    }
    return deb(folder, "oim-standin", version, contents)
