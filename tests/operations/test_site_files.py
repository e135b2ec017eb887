"""site.yml's images, workers and add-ons, and the files that they name. No guest is needed."""

import socket
import ssl

import pytest
from hypothesis import given
from hypothesis import strategies as st
from omnia_guest.configure.images import manifests, registry
from omnia_guest.configure.images.references import Reference
from omnia_guest.configure.maintenance import joining
from omnia_guest.core.findings import Failure
from omnia_guest.inventory.site import Images, Workers
from pydantic import ValidationError

from tests import tls
from tests.support import make_release, run_cli

DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller, namespace: lb}
spec:
  template:
    spec:
      initContainers:
        - &first {name: a, image: "calico/cni:v3.30.3"}
      containers:
        - {<<: *first, name: b}
        - name: c
          image: busybox
"""
MAPPING = """\
FUNCTIONAL_GROUP_NAME,GROUP_NAME,HOSTNAME,ADMIN_MAC,ADMIN_IP
service_kube_control_plane_x86_64,grp0,kcp1,52:54:00:00:00:01,127.0.0.11
service_kube_node_x86_64,grp1,worker1,52:54:00:00:00:02,127.0.0.12
"""
NODES = "nodes: [{hostname: kcp1, address: 127.0.0.11}]\n"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return make_release(tmp_path_factory.mktemp("release"))


@pytest.fixture
def command(tmp_path, release):
    """Runs a command on a site whose one node is a closed loopback port."""

    def run(settings, *words, cni="builtin", nodes=NODES):
        (tmp_path / "site.yml").write_text(
            f"release: {release[0]}\nkey: {release[1]}\ncluster: {{vip: 127.0.0.100, cni: {cni}}}\n"
            f"ssh: {{port: {closed.getsockname()[1]}, config: /dev/null}}\n{nodes}{settings}\n"
        )
        flags = ("--site", tmp_path / "site.yml", "--allow-development", "--json")
        return run_cli("guest", *(words or ["configure"]), *flags)

    with socket.socket() as closed:
        closed.bind(("127.0.0.11", 0))
        yield run


def refused(ran):
    assert ran.code == 2, ran.errors
    return [each["field"] for each in ran.errors]


def test_worker_rows_need_an_external_pod_network(command, tmp_path):
    (tmp_path / "mapping.csv").write_text(MAPPING)
    (tmp_path / "net.yml").write_text(DEPLOYMENT)
    words = ("configure", "--mapping", tmp_path / "mapping.csv")
    assert refused(command("", *words, nodes="")) == ["cluster.cni"]
    assert refused(command("", *words, nodes="", cni="external")) == ["addons.network"]
    accepted = command("addons: {network: net.yml}", *words, nodes="", cni="external")
    assert accepted.code == 5
    assert "images.repository" in [each["field"] for each in accepted.json["findings"]]
    assert refused(command("addons: {network: net.yml}")) == ["cluster.cni"]


@pytest.mark.parametrize(("version", "mend"), [("1.35", "1.35"), ("1.30", "1.30"), ("v1.36.2", "1.36")])
def test_workers_outside_the_skew_policy_are_refused_naming_the_build_setting(command, version, mend):
    ran = command(f"workers: {{version: {version}}}")
    assert refused(ran) == ["workers.version"]
    assert f"omnia-release build --kubernetes {mend}`" in ran.errors[0]["fix"]


@pytest.mark.parametrize("version", ["1.31", "1.34.9"])
def test_workers_within_it_pass_on_to_the_guests(command, version):
    assert command(f"workers: {{version: {version}}}").code == 5


def test_every_bad_file_is_named_at_once(command, tmp_path):
    (tmp_path / "values.yml").write_text("# a chart's values\nreplicas: 2\n")
    (tmp_path / "ca.crt").write_text("<html>Not found</html>")
    ran = command("addons: {manifests: [values.yml, gone.yml]}\nimages: {ca: ca.crt}")
    refused(ran)
    places = [(each["file"].rpartition("/")[2], each["line"]) for each in ran.errors]
    assert places == [("values.yml", 2), ("gone.yml", None), ("ca.crt", None)]


def test_commands_refuse_bad_arguments_before_connecting(command, tmp_path):
    assert refused(command("", "images", "push")) == ["images.repository"]
    assert refused(command("", "images", "export", "--out", tmp_path)) == ["--out"]
    assert refused(command("", "join-command", "--ttl", "0")) == ["--ttl"]
    for name in ("site.yml", "gone.db", ""):
        assert command("", "etcd", "restore", tmp_path / name).code == 2


def test_nothing_is_left_when_no_node_answers(command, tmp_path):
    for words in (("images", "export"), ("etcd", "snapshot"), ("join-command",)):
        assert command("", *words, "--out", tmp_path / "out" / "it").code == 5
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize("save", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_manifest_gives_its_images_as_a_runtime_names_them(tmp_path, save):
    (path := tmp_path / "a.yml").write_bytes(
        f"---\n# empty\n---\n{DEPLOYMENT}---\n".replace("\n", "\r\n").encode(save)
    )
    (workload,) = manifests.read(path).workloads
    assert (workload.namespace, workload.name, workload.needs_worker) == ("lb", "controller", True)
    assert [(each.name, each.always_pulled, each.line) for each in workload.images] == [
        ("docker.io/calico/cni:v3.30.3", False, 11),
        ("docker.io/calico/cni:v3.30.3", False, 11),
        ("docker.io/library/busybox:latest", True, 15),
    ]


@pytest.mark.parametrize(
    ("toleration", "needs_worker"),
    [
        ("{operator: Exists}", False),
        ("{effect: NoSchedule, operator: Exists}", False),
        ("{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}", False),
        ("{effect: NoExecute, operator: Exists}", True),
        ("{key: CriticalAddonsOnly, operator: Exists}", True),
    ],
)
def test_only_a_toleration_of_the_control_plane_spares_the_wait(tmp_path, toleration, needs_worker):
    (path := tmp_path / "a.yml").write_text(f"{DEPLOYMENT}      tolerations: [{toleration}]\n")
    assert manifests.read(path).workloads[0].needs_worker is needs_worker


@pytest.mark.parametrize(
    "text",
    ["", "a: [", "&a {<<: *a}", "[" * 5000, DEPLOYMENT.replace("busybox", "'{{ image }}'"), "#" * (5 << 20)],
    ids=["empty", "cut short", "circular", "deep", "template", "large"],
)
def test_a_file_that_is_no_manifest_is_refused_by_name(tmp_path, text):
    (path := tmp_path / "a.yml").write_text(text)
    with pytest.raises(Failure) as failure:
        manifests.read(path)
    assert failure.value.findings[0].file == str(path)


@given(st.from_regex(r"([a-z]{1,3}(\.io|:5000)?/){0,2}[a-z]{1,3}(:v1)?(@sha256:0{64})?", fullmatch=True))
def test_a_full_name_reads_as_itself(text):
    try:
        name = str(Reference.parse(text))
    except ValueError:
        assert ":5000" in text.partition("/")[2]  # a port, but not on the host
    else:
        assert str(Reference.parse(name)) == name


def test_registry_settings_take_the_spellings_that_people_paste():
    images = Images(repository="https://OIM.example:2225/guest/", mirror="oim.example:2225/v2/")
    assert (images.repository, images.mirror) == ("oim.example:2225/guest", "https://oim.example:2225")
    assert [Workers(version=each).version for each in (1.3, "v1.34.1", "1.34.1-150500.1")] == [
        "1.30",
        "1.34.1",
        "1.34.1",
    ]


@pytest.mark.parametrize(
    "settings",
    [
        *(
            {"repository": each}
            for each in ("guest", "a.io/b:v1", "registry.k8s.io", "a.io/../b", "a.io:70000")
        ),
        *(
            {"mirror": each}
            for each in ("a.io/path", "https://u:p@a.io", 'a.io"\nskip_verify = true', "ftp://a.io")
        ),
    ],
)
def test_other_registry_settings_are_refused(settings):
    with pytest.raises(ValidationError):
        Images(**settings)


def test_guests_get_the_ca_alone_and_ask_only_the_sites_registries(tmp_path):
    certificate, key = tls.certificate(tmp_path / "ca.pem").read_text(), (tmp_path / "ca.key").read_text()
    (tmp_path / "both.pem").write_text(f"subject=...\n{key}{certificate}".replace("\n", "\r\n"))
    (tmp_path / "ca.der").write_bytes(ssl.PEM_cert_to_DER_cert(certificate))
    assert registry.authority(tmp_path / "ca.der") == certificate
    images = Images(repository="own.example/guest", mirror="http://mirror.example", ca=tmp_path / "both.pem")
    ca, default, own = registry.hosts_files(images)
    assert ca.text == certificate
    assert 'server = "http://mirror.example"' in default.text
    assert 'server = "https://own.example"' in own.text
    assert registry.server_for(Images(repository="own.example"), "docker.io") is None


@pytest.mark.parametrize(("text", "seconds"), [("2h", 7200), ("1h30m0s", 5400), ("1D 12H", 129600)])
def test_a_lifetime_reads_as_kubeadm_writes_it(text, seconds):
    assert joining.lifetime(text).total_seconds() == seconds


@pytest.mark.parametrize("text", ["", "0", "0h", "3600", "-1h", "1.5h", "31d", "9" * 400 + "h"])
def test_a_token_that_never_ends_or_an_unclear_time_is_refused(text):
    with pytest.raises(Failure):
        joining.lifetime(text)
