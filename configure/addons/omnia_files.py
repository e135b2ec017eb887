"""What Calico and MetalLB need from Omnia's own files, beyond the site's keys."""

from ipaddress import IPv4Network
from pathlib import Path

from ...inventory import omnia, values
from ...inventory.site import Site


def subnets(site: Site, prefix: int) -> list[IPv4Network]:
    """Like Omnia's `calico_cidr`: each admin subnet that holds a node or a worker. `prefix` is the nodes'."""
    found = list(dict.fromkeys(IPv4Network((node.address, prefix), strict=False) for node in site.nodes))
    spec = _file(site, site.omnia.network_spec, "network_spec.yml")
    for address in (worker.address for worker in site.worker_nodes):
        if not any(address in each for each in found):
            theirs = omnia.Settings()
            if spec:
                omnia.read_network_spec(spec, theirs, address)
            found.append(IPv4Network((address, theirs.get("network.prefix") or prefix), strict=False))
    return found


def pool_is_the_sites_own(site: Site) -> bool:
    """Omnia's files always name a pool, so only another one shows that the site wants it used."""
    theirs = omnia.Settings()
    if site.omnia.pool and (config := _file(site, site.omnia.omnia_config, "omnia_config.yml")):
        omnia.read_omnia_config(config, theirs)
    return bool(site.omnia.pool) and values.address_range(site.omnia.pool) != theirs.get("omnia.pool")


def _file(site: Site, named: Path | None, usual: str) -> Path | None:
    folder = site.omnia.input
    return named or (folder / usual if folder and (folder / usual).exists() else None)
