"""Causes in etcd."""

from ....core.text import MIB
from ..facts import Facts, NodeFacts
from .rule import ETCD, REJOIN, STEP, Seen, of_cluster, of_node, quote, said, seen

DEFAULT_QUOTA = 2048 * MIB
_DAMAGE = (
    "walpb: crc mismatch|wal: |failed to (open|read) WAL|failed to open database|invalid database|freepages"
    "|failed to (find database snapshot|recover v3 backend)|checksum error"
)
# With these, the data may be whole, and to discard it would be wrong.
_HINDERED = "permission denied|not permitted|no space|read-only|too many open|timeout|already locked"
_RESTORE = (
    "`omnia-guest etcd restore` with the newest snapshot; `omnia-guest etcd list` shows the scheduled ones"
)
_DOWN = ETCD | STEP | {"service-stopped"}


def quota(node: NodeFacts) -> int:
    return node.machine.etcd_quota or DEFAULT_QUOTA


def _alarm(facts: Facts, name: str) -> str | None:
    errors = (error for node in facts.nodes if node.member for error in node.member.errors)
    return next((error.strip() for error in errors if name in error), None)


def _voters(facts: Facts) -> list[str]:
    """As the largest etcd cluster that has a leader lists them."""
    lists = [node.member.voters for node in facts.nodes if node.member and node.member.leader]
    return max(lists, key=len, default=[])


@of_cluster(
    "etcd-nospace",
    "etcd has raised its NOSPACE alarm, and refuses every write until that is disarmed.",
    "Run `omnia-guest etcd defrag`, which compacts, defragments each member and disarms the alarm.",
    ETCD | STEP,
)
def nospace(facts: Facts) -> Seen | None:
    if not (alarm := _alarm(facts, "NOSPACE")):
        return None
    sizes = ", ".join(
        f"{node.hostname} {node.member.size // MIB} of {quota(node) // MIB} MiB"
        for node in facts.nodes
        if node.member
    )
    return seen(f"Its databases: {sizes}.\netcd says: {alarm}")


@of_cluster(
    "etcd-corrupt",
    "etcd has raised its CORRUPT alarm: its members' data differs, and it serves nothing.",
    "Run `omnia-guest etcd restore` with a snapshot from before the alarm.",
    ETCD | STEP,
)
def corrupt(facts: Facts) -> Seen | None:
    alarm = _alarm(facts, "CORRUPT")
    return seen(f"\netcd says: {alarm}") if alarm else None


def _damaged(node: NodeFacts) -> str:
    return quote("etcd", said(node, "etcd", f"^(?!.*(?:{_HINDERED})).*(?:{_DAMAGE})"))


def _lost(node: NodeFacts) -> str:
    if node.joined and not node.etcd_data:
        return "There is no /var/lib/etcd/member."
    return quote(
        "etcd", said(node, "etcd", "tocommit.*out of range|has already been bootstrapped|count is unequal")
    )


@of_node(
    "etcd-data-damaged",
    "The member's data is damaged.",
    REJOIN,
    _DOWN,
    "explaining",
)
def data_damaged(facts: Facts, node: NodeFacts) -> Seen | None:
    words = _damaged(node)
    return seen(words) if words and _voters(facts) else None


@of_node(
    "etcd-data-lost",
    "The member's data is gone, or older than it had acknowledged, as in a reverted VM.",
    REJOIN,
    _DOWN | {"files-missing", "etcd-data-damaged"},
)
def data_lost(facts: Facts, node: NodeFacts) -> Seen | None:
    words = _lost(node)
    return seen(words) if words and node.address in _voters(facts) and len(_voters(facts)) > 1 else None


@of_node("etcd-split", "The member runs an etcd cluster of its own, beside the real one.", REJOIN, _DOWN)
def split(facts: Facts, node: NodeFacts) -> Seen | None:
    voters, own = _voters(facts), node.member
    real = next((n.member for n in facts.nodes if n.member and n.member.voters == voters), None)
    if not (own and real) or (
        own.cluster == real.cluster and (voters == own.voters or own.voters != [node.address])
    ):
        return None
    ours, theirs = (f"{int(each.cluster):x} of {', '.join(each.voters)}" for each in (own, real))
    return seen(f"It is in the cluster {ours}, and its peers in {theirs}.")


@of_node(
    "etcd-member-removed", "The member was removed from etcd's cluster.", REJOIN, _DOWN | {"etcd-data-lost"}
)
def member_removed(facts: Facts, node: NodeFacts) -> Seen | None:
    voters = _voters(facts)
    if not (node.joined and voters) or node.address in voters or node.member:
        return None
    words = quote("etcd", said(node, "etcd", "permanently removed|has been removed"))
    return seen(f"etcd's members are {', '.join(voters)}.{words}")


@of_cluster(
    "quorum-lost",
    "Too many of etcd's members are gone for a quorum.",
    "Have the VMs' owner bring back those that are down. If too few can come back with their data, "
    f"run {_RESTORE}.",
    ETCD,
    "explaining",
)
def quorum_lost(facts: Facts) -> Seen | None:
    reached = {node.address for node in facts.nodes}
    gone = [f"{address} was not reached." for address in facts.listed if address not in reached]
    gone += [f"{node.hostname} is not a member." for node in facts.nodes if not node.started]
    gone += [f"{n.hostname}: {words}" for n in facts.nodes if (words := (_damaged(n) or _lost(n)).strip())]
    if not facts.members or _voters(facts) or len(gone) * 2 < len(facts.listed):
        return None
    return seen("\n".join(["No member knows a leader.", *gone]))


@of_cluster(
    "unlisted-member",
    "The control plane has a member that the site does not list.",
    "If it is dead or retired, run `omnia-guest configure {flags}`. Otherwise list it in the site.",
    {"membership", "etcd_members", "service_dns"},
    "explaining",
)
def unlisted_member(facts: Facts) -> Seen | None:
    names = [address for address in _voters(facts) if address not in facts.listed]
    if not names and facts.cluster:  # a member's Node goes with it
        names = [name for name in facts.cluster.control_plane if name not in facts.listed.values()]
    flags = [word for name in names for word in ("--remove", name)]
    return seen(f"It has {', '.join(names)}.", flags=flags) if names else None
