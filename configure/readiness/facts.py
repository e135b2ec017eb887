"""All that the rules for causes go by. It holds no secret, and tests replay it from JSON."""

from pydantic import Field

from ...core.documents import Model
from ..guests.observed import Address, ControlPlanePod


class Sysctl(Model):
    now: str | None  # None while its kernel module is not loaded
    at_boot: str | None
    file: str | None  # the one that decides that


class Folder(Model):
    mount: str
    size: int
    free: int
    free_inodes: int | None
    read_only: bool
    noexec: bool


class Unit(Model):
    state: str  # systemd's, or "masked"
    enabled: bool
    exits: bool  # systemd keeps starting it again


class Runtime(Model):
    error: str | None = None
    disabled: list[str] = Field(default_factory=list)
    cgroup_driver: str | None = None
    sandbox_image: str | None = None


class Firewall(Model):
    tables: list[str]
    masquerades: bool


class Machine(Model):
    """What `onguest.condition` reads."""

    sysctls: dict[str, Sysctl]
    folders: dict[str, Folder]
    addresses: list[Address]
    units: dict[str, Unit]
    runtime: Runtime
    images: list[str] | None
    firewall: Firewall | None
    cgroup_driver: str | None  # the kubelet's
    lost_resolver: str | None
    absent: list[str]
    empty: list[str]
    altered: list[str]
    manifests: dict[str, str | None]  # by file, its pod's name
    cni_files: list[str]
    etcd_folder: list[str]
    etcd_quota: int
    proxy_runs: bool


class Reach(Model):
    """From one node to a peer."""

    mtu: int  # the smaller of the two
    carried: int  # the largest packet that came back; 0 if the peer answers no ping
    blocked: list[int]  # TCP ports that neither opened nor refused


class Member(Model):
    """An etcd member's own account."""

    cluster: str
    leader: bool  # it knows of one
    size: int
    in_use: int
    errors: list[str]
    voters: list[str]


class Registration(Model):
    """From its Node object."""

    control_plane: bool
    subnet: str | None
    taints: list[str]


class Filter(Model):
    table: str
    chain: str
    hook: str
    drops: list[str]


class Depth(Model):
    """Read only after a failure."""

    complaints: dict[str, list[str]]  # by unit
    pods: dict[str, ControlPlanePod]
    filters: list[Filter]
    listeners: dict[str, str]
    sent: dict[str, int] = Field(default_factory=dict)  # by flow, as `onguest.capture` names them
    received: list[str] | None = None


class NodeFacts(Model):
    hostname: str
    name: str  # in Kubernetes
    address: str
    joined: bool
    configured: bool
    started: bool
    version: str
    bundled: dict[str, str]  # its disk's images
    etcd_data: bool
    ended: dict[str, str]  # by certificate, the day
    unreadable: list[str]
    machine: Machine
    peers: dict[str, Reach] = Field(default_factory=dict)
    vip_rival: str | None = None  # the MAC of another machine that answers for the VIP which this one holds
    member: Member | None = None
    registration: Registration | None = None
    depth: Depth | None = None

    @property
    def nic(self) -> Address | None:
        return next((each for each in self.machine.addresses if each.address == self.address), None)

    def holds(self, address: str) -> bool:
        return any(each.address == address for each in self.machine.addresses)


class ClusterFacts(Model):
    pilot: str
    refusal: str | None = None  # why the API, though ready, answered none of the rest
    control_plane: list[str] = Field(default_factory=list)  # after a failure, the Nodes with that label
    absent: list[str] = Field(default_factory=list)  # of the objects that we installed
    dns_replicas: int | None = None
    admission: str | None = None  # why a new probe pod would be refused
    unscheduled: dict[str, str] = Field(default_factory=dict)  # by DNS pod, the scheduler's words


class Symptom(Model):
    node: str | None
    field: str | None
    message: str


class Facts(Model):
    user: str
    vip: str
    pod_cidr: str
    service_cidr: str
    builtin: bool  # the pod network
    own_proxy: bool  # kube-proxy is wanted; another pod network may replace it
    mtu: int | None
    cgroup_driver: str  # of a new node's kubelet
    listed: dict[str, str]  # each node of the site, by address: its name in Kubernetes
    nodes: list[NodeFacts]  # those that we reached, and that are ours or blank
    cluster: ClusterFacts | None = None
    symptoms: list[Symptom] = Field(default_factory=list)

    @property
    def members(self) -> list[NodeFacts]:
        return [node for node in self.nodes if node.joined]

    def failed(self, *fields: str, node: NodeFacts | None = None) -> list[Symptom]:
        return [s for s in self.symptoms if s.field in fields and (not node or s.node == node.hostname)]
