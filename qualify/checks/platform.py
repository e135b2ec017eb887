"""That a guest really met its platform's ways, which the hardware facts do not show."""

from ..bench import Bench, expect

_LOOK = """
echo hostname=$(uname -n)
echo manufacturer=$(cat /sys/class/dmi/id/sys_vendor)
echo product=$(cat /sys/class/dmi/id/product_name)
echo uuid=$(cat /sys/class/dmi/id/product_uuid)
echo instance_id=$(cat /var/lib/cloud/data/instance-id)
echo leases=$(cat /run/systemd/netif/leases/* 2>/dev/null | grep -E '^(ADDRESS|HOSTNAME)=')
"""


def platform(bench: Bench) -> str:
    details = []
    for seat in bench.seats:
        seen = dict(line.split("=", 1) for line in bench.shell(seat, _LOOK).splitlines())
        hardware = seat.guest.hardware
        wanted: dict[str, str] = {"hostname": seat.name}
        wanted |= {str(key): value for key, value in hardware.smbios.items()}
        if hardware.seed == "configdrive-bare":
            wanted["instance_id"] = seen["uuid"]
        for key, value in wanted.items():
            expect(seen[key] == value, f"{seat.name}: its {key} is {seen[key]!r}, not {value!r}")
        lease = {f"ADDRESS={seat.guest.node.address}", f"HOSTNAME={seat.name}"} if hardware.dhcp else set()
        expect(set(seen["leases"].split()) == lease, f"{seat.name}: its DHCP leases are {seen['leases']!r}")
        shown = ", ".join(f"{key} {value}" for key, value in wanted.items())
        details.append(f"{shown}, address {'by DHCP' if hardware.dhcp else 'from the seed'}")
    return "; ".join(details)
