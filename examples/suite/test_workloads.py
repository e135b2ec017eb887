"""`guests` and `kubeconfig` come from the lab."""

import json


def test_every_node_is_ready(guests):
    nodes = json.loads(guests[0].run("kubectl get nodes -o json").stdout)["items"]
    ready = [each for node in nodes for each in node["status"]["conditions"] if each["type"] == "Ready"]
    assert [each["status"] for each in ready] == ["True"] * len(guests)


def test_clients_are_sent_to_the_virtual_address(guests, kubeconfig):
    (server,) = (line for line in kubeconfig.read_text().splitlines() if "server:" in line)
    assert not [guest for guest in guests if f"//{guest.address}:" in server]
