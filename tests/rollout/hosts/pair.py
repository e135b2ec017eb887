"""A stand-in OIM pair: real Pacemaker moves an address and the primary of a real replicated PostgreSQL."""

from omnia_guest.core import wait

from tests.rollout.hosts import packages
from tests.rollout.hosts.host import USER, Host
from tests.rollout.hosts.tree import FILES

COROSYNC = """\
totem {{
  version: 2
  cluster_name: oim
  token: 20000
  crypto_cipher: none
  crypto_hash: none
}}
system {{
  sched_rr: no
  move_to_root_cgroup: no
}}
quorum {{
  provider: corosync_votequorum
  two_node: 1
}}
nodelist {{
{nodes}}}
"""
POSTGRESQL = """\
listen_addresses = '*'
ssl = off
shared_buffers = 16MB
synchronous_standby_names = '*'
wal_retrieve_retry_interval = 200ms
primary_conninfo = 'host={peer} user=postgres'
"""
CIB = """\
<configuration>
  <crm_config><cluster_property_set id="options">
    <nvpair id="fencing" name="stonith-enabled" value="false"/>
  </cluster_property_set></crm_config>
  <resources><group id="oim">
    <meta_attributes id="meta"><nvpair id="stay" name="resource-stickiness" value="100"/></meta_attributes>
    <primitive id="database" class="ocf" provider="site" type="database"><operations>
      <op id="database-start" name="start" interval="0" timeout="120s"/>
      <op id="database-stop" name="stop" interval="0" timeout="120s"/>
      <op id="database-monitor" name="monitor" interval="20s" timeout="120s"/>
    </operations></primitive>
    <primitive id="address" class="ocf" provider="heartbeat" type="IPaddr2">
      <instance_attributes id="address-of"><nvpair id="ip" name="ip" value="{vip}"/></instance_attributes>
    </primitive>
  </group></resources>
</configuration>
"""
SQL = "cd /; runuser -u postgres -- psql -qAtc"
# The primary has a synchronous standby, or the standby is streaming.
REPLICATING = (
    "select 1 from pg_stat_replication where sync_state = 'sync'"
    " union select 1 from pg_stat_wal_receiver where status = 'streaming'"
)
ACCESS = "local all all peer\nhost replication postgres {peer}/32 trust\n"


class Pair:
    def __init__(self, site):
        self.site = site
        self.hosts = {name: Host(site.network, name) for name in ("oim1", "oim2")}
        self.packages = {version: packages.oim(site.folder, version) for version in ("2.1", "2.2")}
        self.endpoint = f"https://{site.vip}:8443"

    def manifest(self, **state):
        change = {
            side: {"packages": [self.packages[version]]}
            for side, version in [("update", "2.2"), ("rollback", "2.1")]
        }
        return {
            **{"name": "oim-2.2", "source": "2.1", "target": "2.2"},
            "state": {"source_reads": [1], "target_reads": [1, 2], **state},
            "oim": change | {"restart": ["oim-standin"]},
        }

    def settings(self):
        return {
            "hosts": [{"name": name, "address": host.address} for name, host in self.hosts.items()],
            "endpoint": f"{self.endpoint}/health",
            "ca": "ca.crt",
            "ha": {"options": {"resource": "oim"}, "seconds": 120},
            "state_version_command": f"{SQL} 'select version from state'",
            "state_check": f'{SQL} "{REPLICATING}" | grep -q 1',
            "services": ["oim-standin", "postgresql@17-main", "pacemaker"],
            "secrets": ["/etc/site/server.key"],
            "certificates": [{"file": "/etc/site/server.crt", "ca": "/etc/site/ca.crt"}],
            "connect": ["localhost:8443", f"{self.site.vip}:8443"],
        }

    def configure(self, **changes):
        settings = self.site.base | {"check_seconds": 20, "oim": self.settings() | changes}
        self.site.write("rollout.yml", settings | {"ssh": settings["ssh"] | {"user": USER}})

    def start(self):
        hosts = list(self.hosts.values())
        nodes = "".join(
            f"  node {{\n name: {host.name}\n nodeid: {number}\n ring0_addr: {host.address}\n }}\n"
            for number, host in enumerate(hosts, 1)
        )
        for host, peer in zip(hosts, reversed(hosts), strict=True):
            host.files |= self.site.trust | {
                "etc/site/server.key": ((self.site.folder / "server.key").read_text(), 0o600),
                "etc/corosync/corosync.conf": COROSYNC.format(nodes=nodes),
                "etc/postgresql/17/main/conf.d/site.conf": POSTGRESQL.format(peer=peer.address),
                "etc/postgresql/17/main/pg_hba.conf": ACCESS.format(peer=peer.address),
                "var/lib/postgresql/17/main/standby.signal": "",
                "usr/lib/ocf/resource.d/site/database": ((FILES / "database-agent").read_text(), 0o755),
            }
            host.units = ["postgresql@17-main", "corosync", "pacemaker"]
            host.start()

    def finish_starting(self):
        for host in self.hosts.values():
            host.wait_for_ssh()
            host.sh("chown postgres /etc/site/server.key")
        self.reset_packages()
        first = self.hosts["oim1"]
        assert wait.until(
            lambda: first.sh("crm_mon -1", check=False).stdout.count("Online: [ oim1 oim2 ]"), timeout=180
        )
        first.sh(
            "cibadmin --modify --allow-create --xml-pipe && crm_resource --wait",
            input=CIB.format(vip=self.site.vip),
        )
        self.sql("create table writes (id text); create table state as select 1 as version")

    def reset_packages(self):
        for host in self.hosts.values():
            host.install(self.site.folder / self.packages["2.1"]["file"])
            host.sh("systemctl daemon-reload; systemctl restart oim-standin")

    def sql(self, query):
        return self.hosts[self.active()].out(f'{SQL} "{query}"')

    def holders(self):
        return [name for name, host in self.hosts.items() if f"{self.site.vip}/" in host.out("ip -o address")]

    def active(self):
        (name,) = self.holders()
        return name

    def passive(self):
        (name,) = set(self.hosts) - {self.active()}
        return name

    def constraints(self):
        return self.hosts["oim1"].out("cibadmin -Q -o constraints").count("<rsc_location")

    def versions(self):
        return {name: host.version("oim-standin") for name, host in self.hosts.items()}
