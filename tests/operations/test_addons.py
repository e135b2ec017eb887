"""Charts as they are read, and what Calico and MetalLB are given. No guest is needed."""

import asyncio
import base64
import io
import json
import os
import tarfile
from ipaddress import IPv4Address, IPv4Network
from unittest import mock

import pytest
from omnia_guest.configure.addons import calico, charts, helm, listing, omnia_files, site_checks
from omnia_guest.configure.guests.run import Run
from omnia_guest.core.findings import Failure
from omnia_guest.inventory.load import load_site
from ruamel.yaml import YAML

from tests.operations import stand_ins

SECRET = "hunter2-secret"
POOL = "192.0.2.150-192.0.2.160"
# Stand-ins for Calico's DaemonSet, of which only the container's name and the layout count here.
HEAD = (
    "apiVersion: apps/v1\nkind: DaemonSet\nmetadata: {name: n}\nspec:\n template:\n  spec:\n   containers:\n"
)
NODE = "   - name: calico-node\n     image: a:1\n     mode: 0644 # octal\n"
CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
LAYOUTS = {
    "indented": f"{HEAD}{NODE}     env:\n       # first\n       - name: IP\n         value: autodetect\n",
    "not indented": f"{HEAD}{NODE}     env:\n     - {{name: IP, value: autodetect}}\n",
    "anchored": f"{HEAD}{NODE}     env: &all # [shared]\n       -   name: IP\n           value: \u00e9\n",
    "in brackets": f"{HEAD}{NODE}     env: [{{name: IP, value: autodetect}}]\n",
    "empty": f"{HEAD}{NODE}     env: []\n",
    "absent": f"{HEAD}{NODE}",
    "json": json.dumps(YAML(typ="safe").load(HEAD + NODE)),
}


@pytest.fixture
def site(tmp_path):
    def load(addons, more=""):
        (path := tmp_path / "site.yml").write_text(
            f"cluster: {{vip: 192.0.2.10}}\nnodes: [{{hostname: kcp1, address: 192.0.2.11}}]\n"
            f"addons:\n  manifests: {addons}\n{more}"
        )
        return load_site(path).site

    stand_ins.packaged(stand_ins.agent_chart(tmp_path))
    stand_ins.balancer(tmp_path)
    return load


def fault(read):
    with pytest.raises(Failure) as failure:
        read()
    first = failure.value.findings[0]
    assert first.fix and first.stage.exit_code == 2
    assert SECRET not in repr(failure.value.findings)
    return first


def sent(release):
    with tarfile.open(fileobj=io.BytesIO(release.bundle)) as archive:
        return {each.name: archive.extractfile(each).read() for each in archive}


def test_every_way_to_name_a_chart_gives_the_same_release(site):
    forms = (
        "agent",
        "agent/",
        "agent/Chart.yaml",
        "agent.tgz",
        "{chart: agent.tgz}",
        "[{chart: agent, name: }]",
    )
    found = [release for form in forms for release in listing.written(site(form))]
    assert {(each.name, each.namespace, each.version, each.digest) for each in found} == {
        ("agent", "default", "1.0.0", found[0].digest)
    }


def test_only_what_helm_would_see_changes_a_release(site, tmp_path):
    def release():
        return listing.written(site("{chart: agent, values: v.yml}"))[0]

    (tmp_path / "agent/.helmignore").write_text("# notes\n.git/\n*.swp\n/docs/*.png\ntemplates.*\n")
    (tmp_path / "v.yml").write_text(text := "mode: 0644 # octal\non: yes\n")
    first = release()
    assert sent(first)["values-0"] == text.encode()
    for name in (".git/HEAD", "templates/.a.swp", "docs/a.png"):
        (tmp_path / "agent" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "agent" / name).touch()
    (tmp_path / "v.yml").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert (release().digest, sent(release())) == (first.digest, sent(first))
    (tmp_path / "agent/templates/a.png").touch()
    second = release()
    (tmp_path / "v.yml").write_text("")
    assert len({first.digest, second.digest, release().digest}) == 3


@pytest.mark.parametrize(
    ("entry", "field"),
    [
        ("{values: v.yml}", "chart"),
        ("{chart: agent, value: v.yml}", "value"),
        ("{chart: agent, name: My_App}", "name"),
        ("{chart: agent, namespace: a.b}", "namespace"),
        (f"{{chart: agent, values: {{password: {SECRET}}}}}", "values"),
    ],
)
def test_a_bad_entry_is_refused_with_its_line(site, entry, field):
    found = fault(lambda: site(f"[balancer.yml, {entry}]"))
    assert (found.line, found.field.removesuffix("[0]")) == (4, f"addons.manifests[1].{field}")


@pytest.mark.parametrize(
    "text",
    [
        f"password: *{SECRET}",
        f"password: !{SECRET}",
        f"password: {SECRET}: b",
        f"login: {{password:{SECRET}}}",
        f"a: {SECRET}",
        f"password: {{{{ {SECRET} }}}}",
        f"---\npassword: {SECRET}",
    ],
)
def test_a_bad_values_file_is_refused_with_its_line_and_without_its_words(site, tmp_path, text):
    (path := tmp_path / "v.yml").write_text(f"a: 1\n{text}\n")
    found = fault(lambda: listing.written(site("{chart: agent, values: v.yml}")))
    assert (found.file, found.line) == (str(path), 2 + text.count("\n"))


@pytest.mark.parametrize(
    ("spoil", "entry", "words"),
    [
        (lambda at: None, "gone.tgz", "Cannot read"),
        (lambda at: None, "agent/templates", "not a chart"),
        (lambda at: None, "[agent, agent.tgz]", "listed twice"),
        (lambda at: None, "{chart: balancer.yml}", "not a chart's archive"),
        (lambda at: os.truncate(at / "agent.tgz", 200), "agent.tgz", "cut short"),
        (lambda at: os.truncate(at / "agent.tgz", 5 << 20), "agent.tgz", "limit of 4 MiB"),
        (lambda at: (at / "agent/big").write_bytes(os.urandom(5 << 20)), "agent", "limit of 4 MiB"),
        (lambda at: (at / "agent/Chart.yaml").write_text("name: agent"), "agent", "no version"),
        (lambda at: (at / "agent/Chart.yaml").write_text("name: [a"), "agent", "Not valid YAML"),
        (lambda at: (at / "agent/Chart.yaml").write_text("{name: A, version: 1}"), "agent", "chart's name"),
        (lambda at: (at / "agent/loop").symlink_to("."), "agent", "symbolic links"),
        (lambda at: os.mkfifo(at / "agent/pipe"), "agent", "not a plain file"),
        (lambda at: (at / "v").write_text("$ANSIBLE_VAULT;1.1\n3a"), "{chart: agent, values: v}", "keys and"),
    ],
)
def test_a_bad_chart_is_refused_by_name(site, tmp_path, spoil, entry, words):
    spoil(tmp_path)
    found = fault(lambda: listing.written(site(entry)))
    assert words in found.message
    assert found.file.startswith(str(tmp_path))


def test_an_archive_is_held_to_its_unpacked_size(site, tmp_path):
    (tmp_path / "agent/zeros").write_bytes(bytes(charts.UNPACKED_LIMIT))
    stand_ins.packaged(tmp_path / "agent")
    for entry in ("agent", "agent.tgz"):
        assert "limit of 32 MiB" in fault(lambda: listing.written(site(entry))).message  # noqa: B023


@pytest.mark.parametrize(("entry", "codes"), [("agent", [2]), ("balancer.yml", [])])
def test_a_disk_without_helm_fails_the_check_of_a_chart(site, entry, codes):
    run = Run(site(entry), mock.Mock())
    run.guests = [mock.Mock(hostname="kcp1", **{"read_manifest.return_value.features": []})]
    asyncio.run(site_checks.check_charts(run))
    assert [each.stage.exit_code for each in run.report.errors] == codes
    assert all("kcp1 has no Helm" in each.message for each in run.report.errors)


def test_what_helm_says_is_placed_and_holds_no_value(site, tmp_path):
    (path := tmp_path / "v.yml").write_text(
        f"a: 1\nusers:\n  - word: {SECRET}\nkey: |\n  first line\n  second\n"
    )
    (release,) = listing.written(site("{chart: agent, values: v.yml}"))
    encoded = base64.b64encode(SECRET.encode()).decode()
    assert helm.masked(release, f'{SECRET}, {encoded}, "first line\\nsecond\\n", second, 1') == (
        '[redacted], [redacted], "[redacted]", [redacted], 1'
    )
    found = helm.refusal(release, f"agent:\n- at '/users/0/word': '{SECRET}' does not match pattern")
    assert (found.file, found.line, SECRET in found.message) == (str(path), 3, False)
    found = helm.refusal(release, "Error: parse error at (agent/templates/a.yaml:7): unexpected EOF")
    assert (found.file, found.line) == (str(tmp_path / "agent/templates/a.yaml"), 7)


def test_a_rendered_chart_keeps_its_hooks_apart(site, tmp_path):
    text = (stand_ins.hooked_chart(tmp_path) / "templates/objects.yaml").read_text()
    text += f"---\n{HEAD}{NODE}---\n{text.replace('pre-install', 'pre-delete')}"
    release = helm.with_text(listing.written(site("{chart: hooked, namespace: tools}"))[0], text)
    assert [(each.name, each.namespace) for each in release.workloads] == [("n", "tools")]
    assert [(each.name, each.needs_worker) for each in release.hooks.workloads] == [("prepare", True)]
    (warning,) = listing.remarks(site("hooked"), [release], defaults=True)
    assert calico.VARIABLE in warning.fix
    assert listing.with_defaults(site("hooked"), [release], 24, defaults=True) == [release]


@pytest.mark.parametrize(
    ("states", "forgotten"),
    [
        ("pending-install", [0]),
        ("failed failed", [0, 1]),
        ("superseded deployed failed pending-upgrade", [3]),
        ("superseded uninstalling", [1]),
        ("superseded deployed", []),
    ],
)
def test_only_revisions_that_would_stop_helm_are_forgotten(states, forgotten):
    revisions = [{"name": n, "labels": {"status": each}} for n, each in enumerate(states.split())]
    assert helm.unfinished(revisions) == forgotten


@pytest.mark.parametrize("layout", LAYOUTS)
def test_calico_gains_its_variable_and_nothing_else_changes(site, tmp_path, layout):
    (tmp_path / "calico.yml").write_text(text := LAYOUTS[layout])
    loaded = site("calico.yml")
    (addon,) = listing.with_defaults(loaded, listing.written(loaded), 24, defaults=True)
    before, after = (YAML(typ="safe").load(each) for each in (text, addon.text))
    added = {"name": calico.VARIABLE, "value": addon.settings[0].value}
    before["spec"]["template"]["spec"]["containers"][0].setdefault("env", []).insert(0, added)
    assert after == before
    assert any(addon.text.startswith(text[:at]) and addon.text.endswith(text[at:]) for at in range(len(text)))


@pytest.mark.parametrize(
    ("text", "defaults"),
    [
        (f"{HEAD}{NODE}     env: [{{name: {calico.VARIABLE}, value: first-found}}]\n", True),
        (
            f"{HEAD}{NODE}---\n{CONFIG_MAP}data: {{{calico.VARIABLE}: a}}",
            True,
        ),
        (HEAD + NODE.replace("calico-node", "other"), True),
        (HEAD + NODE, False),
    ],
)
def test_otherwise_the_file_stays_as_written(site, tmp_path, text, defaults):
    (tmp_path / "calico.yml").write_text(text)
    loaded = site("calico.yml")
    assert [each.text for each in listing.with_defaults(loaded, listing.written(loaded), 24, defaults)] == [
        text
    ]


@pytest.mark.parametrize(
    ("omnia", "far"), [("", "198.51.100.0/24"), ("omnia: {network_spec: n.yml}", "198.51.100.64/26")]
)
def test_calico_looks_in_each_subnet_that_holds_a_node_but_never_at_the_vip(site, tmp_path, omnia, far):
    (tmp_path / "n.yml").write_text(
        "Networks:\n- admin_network:\n    netmask_bits: '24'\n    additional_subnets:\n"
        "    - {subnet: 198.51.100.64, netmask_bits: '26'}\n    - {subnet: 203.0.113.0, netmask_bits: '24'}\n"
    )
    workers = "worker_nodes: [{hostname: a, address: 192.0.2.21}, {hostname: b, address: 198.51.100.70}]\n"
    subnets = omnia_files.subnets(site("[]", workers + omnia), 24)
    assert list(map(str, subnets)) == ["192.0.2.0/24", far]
    blocks = calico.method(subnets, vip := IPv4Address("192.0.2.10")).removeprefix("cidr=").split(",")
    covered = {address for each in blocks for address in IPv4Network(each)}
    assert covered == {address for each in subnets for address in each} - {vip}


@pytest.mark.parametrize(
    ("own", "source", "defaults", "kinds", "warned"),
    [
        ("balancer.yml", "omnia", True, ["IPAddressPool", "L2Advertisement"], False),
        ("balancer.yml", "omnia", False, [], False),
        ("balancer.yml", "site", False, ["IPAddressPool", "L2Advertisement"], False),
        ("balancer.yml, BGPAdvertisement", "site", True, ["IPAddressPool"], False),
        ("balancer.yml, IPAddressPool", "omnia", True, [], False),
        ("balancer.yml, IPAddressPool", "site", True, [], True),
        ("", "omnia", True, [], False),
        ("", "site", True, [], True),
    ],
)
def test_metallb_gets_the_pool_or_the_site_is_told_why_not(
    site, tmp_path, own, source, defaults, kinds, warned
):
    for kind in ("IPAddressPool", "BGPAdvertisement"):
        (tmp_path / kind).write_text(
            f"{{apiVersion: metallb.io/v1beta1, kind: {kind}, metadata: {{name: a}}}}"
        )
    (tmp_path / "c.yml").write_text(
        f"service_k8s_cluster: [{{deployment: true, pod_external_ip_range: {POOL}}}]"
    )
    loaded = site(
        f"[{own}]", "omnia: {omnia_config: c.yml}" if source == "omnia" else f"omnia: {{pool: {POOL}}}"
    )
    written = listing.written(loaded)
    added = listing.with_defaults(loaded, written, 24, defaults)[len(written) :]
    objects = [each for addon in added for each in YAML(typ="safe").load_all(addon.text)]
    assert [(each["kind"], each["metadata"]["namespace"]) for each in objects] == [
        (k, "balancer") for k in kinds
    ]
    assert [each["spec"] for each in objects] == [{"addresses": [POOL]}, {"ipAddressPools": ["first-pool"]}][
        : len(kinds)
    ]
    assert [each.field for each in listing.remarks(loaded, written, defaults)] == ["omnia.pool"] * warned
