import io
import json

import pycdlib
from omnia_guest.seed import configdrive
from ruamel.yaml import YAML

NIC = {"match": {"macaddress": "52:54:00:12:34:56"}, "set-name": "admin0"}
STATIC = NIC | {
    "dhcp4": False,
    "addresses": ["192.0.2.11/25"],
    "routes": [{"to": "0.0.0.0/0", "via": "192.0.2.1"}],
    "nameservers": {"addresses": ["192.0.2.53"]},
}


def drive(nic):
    return configdrive.image(
        "id-1", "007", {"users": ["omnia"]}, {"version": 2, "ethernets": {"admin0": nic}}
    )


def opened(image):
    """The label, and the files of openstack/latest."""
    iso, found = pycdlib.PyCdlib(), {}
    iso.open_fp(io.BytesIO(image))
    for name in next(iso.walk(rr_path="/openstack/latest"))[2]:
        iso.get_file_from_iso_fp(out := io.BytesIO(), rr_path=f"/openstack/latest/{name}")
        found[name] = out.getvalue().decode()
    return iso.pvd.volume_identifier.decode().strip(), found


def test_it_holds_what_cloud_init_insists_on():
    label, found = opened(drive(STATIC))
    assert label == "config-2"
    assert json.loads(found["meta_data.json"]) == {"uuid": "id-1", "hostname": "007"}
    assert found["user_data"].startswith("#cloud-config\n")
    assert YAML().load(found["user_data"]) == {"hostname": "007", "users": ["omnia"]}


def test_a_static_address_keeps_its_prefix_gateway_and_dns():
    network = json.loads(opened(drive(STATIC))[1]["network_data.json"])
    (link,), (subnet,) = network["links"], network["networks"]
    assert (link["name"], link["ethernet_mac_address"]) == ("admin0", "52:54:00:12:34:56")
    assert (subnet["link"], subnet["type"]) == (link["id"], "ipv4")
    assert (subnet["ip_address"], subnet["netmask"]) == ("192.0.2.11", "255.255.255.128")
    assert subnet["routes"] == [{"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": "192.0.2.1"}]
    assert network["services"] == [{"type": "dns", "address": "192.0.2.53"}]


def test_dhcp_names_no_address():
    (subnet,) = json.loads(opened(drive(NIC | {"dhcp4": True}))[1]["network_data.json"])["networks"]
    assert (subnet["type"], "ip_address" in subnet) == ("ipv4_dhcp", False)


def test_the_bare_drive_has_only_the_user_data():
    whole = drive(STATIC)
    assert opened(configdrive.user_data_only(whole)) == (
        "config-2",
        {"user_data": opened(whole)[1]["user_data"]},
    )
