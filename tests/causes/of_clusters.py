"""Harm to etcd, and what tenants do to the cluster's objects."""

import json

from omnia_guest.core import wait

from tests.causes.of_hosts import STOP_ETCD, drop_probe
from tests.causes.stage import NOW, Scene

_PKI = "/etc/kubernetes/pki/etcd"
WIPE = f"{STOP_ETCD}; rm -r /var/lib/etcd/member; systemctl start kubelet"
TORN_LOG = f"""{STOP_ETCD}
for log in /var/lib/etcd/member/wal/*.wal; do printf torn | dd of=$log bs=1 seek=4000 conv=notrunc; done
systemctl start kubelet"""
WEBHOOK = {
    "apiVersion": "admissionregistration.k8s.io/v1",
    "kind": "ValidatingWebhookConfiguration",
    "metadata": {"name": "policy"},
    "webhooks": [
        {
            "name": "check.policy.test",
            "clientConfig": {"service": {"namespace": "default", "name": "gone"}},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}
            ],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
    ],
}
POLICY = [
    {
        "apiVersion": WEBHOOK["apiVersion"],
        "kind": "ValidatingAdmissionPolicy",
        "metadata": {"name": "teams"},
        "spec": {
            "matchConstraints": {"resourceRules": WEBHOOK["webhooks"][0]["rules"]},
            "validations": [{"expression": "'team' in object.metadata.labels", "message": "name your team"}],
        },
    },
    {
        "apiVersion": WEBHOOK["apiVersion"],
        "kind": "ValidatingAdmissionPolicyBinding",
        "metadata": {"name": "teams"},
        "spec": {"policyName": "teams", "validationActions": ["Deny"]},
    },
]
EXEMPT = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["omnia-guest"]}
EXEMPT = json.dumps({"spec": {"matchResources": {"namespaceSelector": {"matchExpressions": [EXEMPT]}}}})
DROP_DNS = "kubectl -n kube-system delete pods -l k8s-app=kube-dns --now"


def create(*items):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    return f"kubectl create -f - <<'END'\n{listed}\nEND\n"


def once_refused(script):
    """The probe's pod goes only when admission has taken the change in."""

    def harm(site, victim):
        victim.sh(script)
        pod = json.loads(victim.kubectl("-n omnia-guest get daemonset probe -o jsonpath={.spec.template}"))
        pod |= {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial", "labels": {"app": "trial"}}}
        trial = "kubectl -n omnia-guest create --dry-run=server -f -"
        assert wait.until(
            lambda: victim.sh(trial, input=json.dumps(pod), check=False).returncode, timeout=200
        )
        drop_probe(site, victim)

    return harm


def alarm(name):
    def raise_it(site, victim):
        site.earlier = site.ok("etcd", "snapshot")["snapshot"]["file"]
        member = json.loads(victim.etcdctl("endpoint status -w json"))[0]["Status"]["header"]["member_id"]
        trust = f"--cacert {_PKI}/ca.crt --cert {_PKI}/peer.crt --key {_PKI}/peer.key"
        request = json.dumps({"action": "ACTIVATE", "memberID": str(member), "alarm": name})
        victim.sh(f"curl -sf {trust} -d @- https://127.0.0.1:2379/v3/maintenance/alarm", input=request)

    return raise_it


def restore_earlier(site, _):
    site.ok("etcd", "restore", site.earlier)
    site.ok("configure", *NOW)


def restore_one_node(site, victim):
    """As guides for a cluster of one say."""
    victim.etcdctl("snapshot save /var/tmp/etcd.db")
    peer = f"https://{victim.address}:2380"
    victim.sh(f"""set -e; {STOP_ETCD}
        etcdutl snapshot restore /var/tmp/etcd.db --data-dir /var/tmp/restored --name {victim.address} \\
            --initial-cluster {victim.address}={peer} --initial-advertise-peer-urls {peer}
        rm -r /var/lib/etcd/member; mv /var/tmp/restored/member /var/lib/etcd; systemctl start kubelet""")


def remove_member(site, victim):
    peer = next(node for node in site.nodes if node is not victim)
    member = next(line for line in peer.etcdctl("member list").splitlines() if f"{victim.address}:" in line)
    peer.etcdctl(f"member remove {member.partition(',')[0]}")


def lose_two(site, victim):
    site.down = [node for node in site.nodes if node is not victim]
    for node in site.down:
        node.power_off()


def bring_back(site, _):
    for node in site.down:
        node.power_on()
    for node in site.down:
        node.wait_for_ssh()


NOSPACE = Scene(
    "etcd-nospace",
    alarm("NOSPACE"),
    "etcd says: .*alarm:NOSPACE",
    by_hand=lambda site, _: site.ok("etcd", "snapshot"),
    shows="etcd_health",
    whole=True,
)
QUORUM_LOST = Scene(
    "quorum-lost",
    lose_two,
    "was not reached",
    by_hand=bring_back,
    shows="etcd_health",
    code=5,
    whole=True,
    follows=False,
)
# Its way out changes the site, so `test_removal.py` plays it.
UNLISTED = Scene("unlisted-member", "", r"It has 10\.77\.0\.", shows="etcd_members", whole=True)
SCENES = [
    Scene(
        "objects-deleted",
        "kubectl -n kube-system delete deployment/coredns service/kube-dns daemonset/kube-proxy; "
        "kubectl -n omnia-guest delete service probe",
        "Deployment coredns, Service kube-dns, DaemonSet kube-proxy, Service probe",
        shows="service_dns",
        whole=True,
    ),
    Scene(  # the later scenes join nodes by what is put back
        "objects-deleted",
        "kubectl -n kube-system delete configmap kubeadm-config kubelet-config; "
        "kubectl -n kube-public delete configmap cluster-info",
        "kubeadm-config, ConfigMap kubelet-config, ConfigMap cluster-info",
        tidy="! kubectl get secrets -A | grep bootstrap-token",
        variant="for-joins",
        whole=True,
    ),
    Scene(
        "dns-scaled-down",
        "kubectl -n kube-system scale deployment coredns --replicas 0",
        "0 replicas",
        shows="service_dns",
        whole=True,
    ),
    Scene(
        "corefile",
        "kubectl -n kube-system get configmap coredns -o yaml | sed 's/ loadbalance/ balance/' | "
        f"kubectl replace -f -; {DROP_DNS}",
        "coredns says: .*Unknown directive 'balance'",
        whole=True,
    ),
    Scene(
        "tainted",
        lambda _, victim: victim.kubectl(f"taint node {victim.address} upkeep=yes:NoExecute"),
        "upkeep:NoExecute",
        shows="probe_pod",
    ),
    Scene(
        "dns-unschedulable",
        f"kubectl cordon -l kubernetes.io/os; {DROP_DNS}",
        "The scheduler says: 0/3 nodes",
        shows="service_dns",
        whole=True,
    ),
    Scene(
        "webhook-down",
        create(WEBHOOK),
        'failed calling webhook "check.policy.test"',
        by_hand=lambda site, victim: victim.sh(
            f"{site.fix.split('`')[1]} | awk '/check.policy.test/ {{ print $1, $2 }}' | xargs kubectl delete"
        ),
        whole=True,
    ),
    Scene(
        "quota",
        once_refused("kubectl -n omnia-guest create quota few --hard pods=1"),
        "quota: few",
        whole=True,
    ),
    Scene(
        "policy-denies",
        once_refused(create(*POLICY)),
        "name your team",
        by_hand=f"kubectl patch validatingadmissionpolicybinding teams --type merge -p '{EXEMPT}'; sleep 2",
        tidy="kubectl delete validatingadmissionpolicy,validatingadmissionpolicybinding teams",
        shows="probe_pod",
        whole=True,
    ),
    Scene(
        "admin-unbound",
        "kubectl delete clusterrolebinding kubeadm:cluster-admins --wait=false",
        "forbidden",
        tidy="kubectl create clusterrolebinding kubeadm:cluster-admins --clusterrole cluster-admin "
        "--group kubeadm:cluster-admins",
        shows="membership",
        whole=True,
        victim=0,
    ),
    NOSPACE,
    Scene(
        "etcd-split",
        restore_one_node,
        r"It is in the cluster \w+ of [\d.]+, and its peers",
        shows="etcd_leader",
    ),
    Scene("etcd-data-damaged", TORN_LOG, "etcd says: .*crc mismatch", shows="etcd_health"),
    Scene("etcd-data-lost", WIPE, "tocommit", shows="etcd_health", victim=0),
    Scene("etcd-member-removed", remove_member, "etcd's members are", shows="etcd_health"),
    Scene(
        "etcd-corrupt", alarm("CORRUPT"), "alarm:CORRUPT", by_hand=restore_earlier, whole=True, follows=False
    ),
    QUORUM_LOST,
]
