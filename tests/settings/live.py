"""A site whose keys the tests change one after the other, and ways to look at its nodes."""

from tests.cluster.nodes import USER, run
from tests.cluster.site import VIP, Site

NOW = ("--settle", 0, "--wait", 400)


class Changing:
    def __init__(self, network, nodes, **keys):
        self.network, self.nodes, self.keys = network, nodes, keys

    def but(self, **sections):
        """The site with these keys changed. None takes a key away."""
        keys = dict(self.keys)
        for name, value in sections.items():
            merged = keys.get(name, {}) | value if isinstance(value, dict) else value
            keys[name] = (
                {k: v for k, v in merged.items() if v is not None} if isinstance(value, dict) else value
            )
        site = Site(self.network, self.nodes, **{name: value for name, value in keys.items() if value})
        site.keys = keys
        return site

    def apply(self, **sections):
        """Change the site for good. The dry run must foresee the changes, and a second run make none."""
        site = self.but(**sections)
        foreseen = site.ok("configure", "--dry-run")["changes"]
        report = site.ok("configure", *NOW)
        self.keys = site.keys
        assert report["changes"] == foreseen
        assert site.ok("configure", "--dry-run")["changes"] == []
        return report

    def logs_in(self, key, node):
        options = ["BatchMode=yes", "IdentitiesOnly=yes", f"UserKnownHostsFile={self.network.known_hosts}"]
        argv = [
            "ssh",
            "-F",
            "/dev/null",
            "-i",
            key,
            *(f"-o{each}" for each in options),
            f"{USER}@{node.address}",
        ]
        with self.network.inside():
            done = run(*argv, "true", check=False)
        assert done.returncode == 0 or "Permission denied" in done.stderr, done.stderr
        return done.returncode == 0

    def holder(self):
        return next(node for node in self.nodes if f" {VIP}/" in node.sh("ip address").stdout)


def changed(report, key):
    """The old and new values of a key, in the order of the changes."""
    listed = ((change, each) for change in report["changes"] for each in change.get("settings", ()))
    return [(change["node"], each["old"], each["new"]) for change, each in listed if each["key"] == key]


def command_line(node, program):
    return node.sh(f"cat /proc/{node.processes()[program[:15]]}/cmdline").stdout.split("\0")
