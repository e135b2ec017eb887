"""The command that shows how a site's files are read."""

from dataclasses import dataclass
from pathlib import Path

from ..common.app import Result, Table, command, new_app
from .flags import InventoryFlags

app = new_app("")


@dataclass(frozen=True)
class _Flags(InventoryFlags):
    def site_path(self) -> Path | None:
        """Files named by flags are shown as they are, whatever site.yml lies in the working folder."""
        named = self.input or self.mapping or self.omnia_config or self.ha_config or self.control_plane
        return self.site if named else super().site_path()


@command(
    app,
    "inventory",
    "omnia-guest inventory --input /opt/omnia/input/project_default",
    "omnia-guest inventory --mapping pxe_mapping_file.csv --omnia-config omnia_config.yml --json",
    "omnia-guest inventory --site site.yml",
)
def inventory(flags: _Flags) -> Result:
    """List the nodes and the cluster in Omnia's files or site.yml. Connects to nothing."""
    from ...configure import groups
    from ...inventory.load import take_inventory
    from ...inventory.rows import CONTROL_PLANE, Row

    found = take_inventory(flags.read())

    def other(row: Row) -> str:
        ours = row.hostname in found.vms and row.role in groups.names()
        return "configured with --group" if ours else "left alone"

    data = {
        "nodes": [row.to_json() for row in found.rows],
        "cluster": found.cluster,
        "left_alone": [row.hostname for row in found.left_alone],
    }
    rows = [
        [
            *(row.hostname, row.address, row.mac, row.role, row.group or None),
            "configured" if row.role == CONTROL_PLANE else other(row),
        ]
        for row in found.rows
    ]
    show: list[str | Table] = []
    if rows:
        others = len(found.left_alone)
        show.append(Table(["hostname", "address", "mac", "role", "group", "to be"], rows))
        show.append(f"{len(rows) - others:,} in the control plane, {others:,} left alone.")
    if cluster := found.cluster:
        show.append("Cluster: " + ", ".join(f"{key} {value or 'not set'}" for key, value in cluster.items()))
    return Result(data, found.findings, show)
