"""rollout.yml: where a site's things are, what healthy means there, and its limits."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator

from ...core.documents import Model
from ...core.findings import Failure, Finding, Stage
from ...core.secrets import WebUrl
from ...core.telemetry import Push
from ...inventory.values import OneOrMore, SitePath
from ..update.values import Label, Seconds, Service, Several, shaped

Address = Annotated[str, shaped(r"[A-Za-z0-9][\w.-]{0,252}", "give a hostname or an IPv4 address")]
Endpoint = Annotated[str, shaped(r"[\w.-]+:[0-9]{1,5}", "write host:port")]
RemotePath = Annotated[
    str, shaped(r"/(?!.*\s/).*", "a path on a host starts with /, and commas part several")
]
Account = Annotated[str, shaped(r"[a-z_][a-z0-9_.-]{0,31}", "give a login name, in lower case")]
Share = Annotated[
    str, Field(coerce_numbers_to_str=True), shaped(r"[0-9]{1,9}|(100|[0-9]{1,2}) ?%", "write 64 or 25%")
]
Count = Annotated[int, Field(ge=1)]


class Ssh(Model):
    user: Account = "root"  # any other needs sudo with no password
    port: Annotated[int, Field(ge=1, le=65535)] | None = None
    identity: SitePath | None = None
    known_hosts: SitePath | None = None
    config: SitePath | None = None
    forks: Annotated[int, Field(ge=1, le=1000)] = 50


class Certificate(Model):
    file: RemotePath
    ca: RemotePath | None = None  # left out: the host's own trust store


class Health(Model):
    """What a host must show before it returns to service."""

    services: Several[Service] = Field(default_factory=list)
    mounts: Several[RemotePath] = Field(default_factory=list)
    secrets: Several[RemotePath] = Field(default_factory=list)  # present, and closed to other users
    certificates: OneOrMore[Certificate] = Field(default_factory=list)
    connect: Several[Endpoint] = Field(default_factory=list)
    checks: OneOrMore[str] = Field(default_factory=list)  # shell commands


_MoreChecks = Annotated[Health, BeforeValidator(lambda value: {} if value is None else value)]


class Compute(Health):
    groups: dict[str, _MoreChecks] = Field(default_factory=dict)  # by functional group
    readiness: OneOrMore[str] = Field(default_factory=list)  # shell commands, run here at each gate
    max_unavailable: Share = "50%"
    failure_budget: Annotated[int, Field(ge=0)] = 0
    drain_seconds: Seconds = 4 * 3600
    running_jobs: Literal["wait", "requeue"] = "wait"
    reboot_batch: Count = 32
    reboot_seconds: Seconds = 900
    cloud_init_seconds: Annotated[int, Field(ge=0, le=86400)] = 3600  # after a reboot; 0: not waited for
    host_keys: Literal["per-boot", "fixed"] = "per-boot"  # whether a reboot may bring a new one
    power_cycle: str | None = None  # a shell command, run here with the hostnames as its arguments


class Slurm(Model):
    host: Address | None = None  # left out: the mapping's first Slurm controller
    names: dict[Address, Address] = Field(default_factory=dict)  # NodeName by hostname, where they differ
    test_job: str = "true"
    test_user: Account = "root"
    test_seconds: Seconds = 300

    @field_validator("names")
    @classmethod
    def _one_each(cls, names: dict[str, str]) -> dict[str, str]:
        if twice := [name for name, count in Counter(names.values()).items() if count > 1]:
            raise ValueError(f"{twice[0]} is given to more than one host")
        return names


class OpenChami(Model):
    url: WebUrl
    api: Literal["bss", "boot-service"] | None = None  # left out: the one that answers
    boot_url: WebUrl | None = None  # where the boot service has a base URL of its own
    token_file: SitePath | None = None
    token_command: str | None = None  # a shell command, run here, that prints a new token
    retry_seconds: Annotated[int, Field(ge=0, le=86400)] = 60  # for a gateway that is restarting
    ca: SitePath | None = None
    domain: Label | None = None  # left out: every domain that no other entry names


class OimHost(Model):
    name: Address  # as the HA software knows it
    address: Address


class Ha(Model):
    role: Annotated[str, Field(pattern=r"^\w+$")] = "omnia_rollout_pacemaker"
    options: dict[str, str] = Field(default_factory=dict)  # passed to the role; Pacemaker's takes `resource`
    seconds: Seconds = 300


class Oim(Health):
    hosts: Annotated[OneOrMore[OimHost], Field(min_length=1, max_length=2)]
    endpoint: WebUrl
    ca: SitePath | None = None
    ha: Ha = Field(default_factory=Ha)
    version_command: str | None = None  # left out: read Omnia's own files
    state_version_command: str | None = None
    state_check: str | None = None  # succeeds when this host's view of the shared state is current
    command: str = "omnia-rollout"  # how it is run on these hosts, to resume from there
    journal_folder: RemotePath = "/var/lib/omnia-rollout-copy"


class Settings(Model):
    format: Literal[1] = 1
    mapping: SitePath | None = None
    topology: SitePath | None = None
    key: SitePath | None = None
    trust: SitePath | None = None
    state: SitePath = Field(default=Path("omnia-rollout-state"), validate_default=True)
    artifact_ca: SitePath | None = None
    roles: OneOrMore[SitePath] = Field(default_factory=list)  # searched before the roles that we ship
    omnia_locks: Several[RemotePath] = Field(
        default_factory=lambda: [
            f"/opt/omnia/.data/{kind}_in_progress.lock" for kind in ("upgrade", "rollback")
        ]
    )
    step_seconds: Seconds = 1800  # for an installation or a migration
    check_seconds: Seconds = 60  # for a host's checks to pass
    ssh: Ssh = Field(default_factory=Ssh)
    slurm: Slurm = Field(default_factory=Slurm)
    compute: Compute = Field(default_factory=Compute)
    openchami: OneOrMore[OpenChami] = Field(default_factory=list)
    oim: Oim | None = None
    telemetry: Push = Field(default_factory=Push)

    def without_oim(self, name: str) -> "Settings":
        hosts = [host for host in self.oim.hosts if host.name != name] if self.oim else []
        if not self.oim or len(hosts) != len(self.oim.hosts) - 1 or not hosts:
            message, fix = f"{name} is not one of two hosts in oim.hosts.", "Give its `name` there."
            raise Failure(Finding(Stage.INPUT, message, fix, field="without-oim"))
        # With no peer, there is no replica for state_check to judge.
        return self.model_copy(
            update={"oim": self.oim.model_copy(update={"hosts": hosts, "state_check": None})}
        )
