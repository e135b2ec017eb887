"""A stand-in for a Proxmox VE node, after its source and API schemas. It keeps state, and runs no VM."""

import hashlib
import re
import threading
from dataclasses import dataclass, field

from tests.platforms import pve_schema
from tests.platforms.pve_http import Refusal

NODE, POOL = "pve1", "omnia-lab"
VM = "/nodes/{node}/qemu/{vmid}"
STORE = "/nodes/{node}/storage/{storage}"
# Real operations that the cut of the schemas lacks.
UNLISTED = {("GET", f"{VM}/agent/info"), ("POST", f"{VM}/agent/exec")}
_CONFIG = [f"VM.Config.{each}" for each in ("CDROM", "CPU", "Disk", "HWType", "Memory", "Network", "Options")]
ROUTES = {}


def route(method, template):
    return lambda handler: ROUTES.setdefault((method, template), handler)


@dataclass
class Vm:
    config: dict
    pool: str | None = POOL
    pid: int | None = None
    qmpstatus: str = "running"
    agent_offers_exec: bool = False


@dataclass
class Task:
    work: object
    polls: int
    exitstatus: str | None = None


@dataclass
class Pve:
    version: str = "9.1"
    arch: str = "x86_64"
    flags: str = "fpu vmx cx16 lahf_lm pni popcnt sse4_1 sse4_2 ssse3 aes"
    machines: tuple = ("i440fx", "q35")
    cpu_types: tuple = ("kvm64", "qemu64", "x86-64-v2", "x86-64-v2-AES", "host")
    free_gib: int = 500
    free_memory_gib: int = 32
    pools: tuple = (POOL, "production")
    storages: dict = field(default_factory=lambda: {"files": "iso,import", "disks": "images,rootdir"})
    vms: dict = field(default_factory=dict)
    volumes: dict = field(default_factory=dict)  # the content by id
    tasks: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)  # method, template, values
    mishaps: list = field(default_factory=list)
    violations: list = field(default_factory=list)  # of the real schemas

    def __post_init__(self):
        agent = "VM.Monitor" if self.version < "9" else "VM.GuestAgent.Unrestricted"
        self.acl = {
            f"/pool/{POOL}": {"Pool.Audit", "VM.Allocate", "VM.Audit", "VM.PowerMgmt", agent, *_CONFIG},
            f"/nodes/{NODE}": {"Sys.Audit"},
            "/storage/files": {"Datastore.Allocate", "Datastore.AllocateTemplate", "Datastore.Audit"},
            "/storage/disks": {"Datastore.AllocateSpace"},
        }
        self.schema = pve_schema.endpoints(self.version) if self.version in pve_schema.VERSIONS else None
        self._lock = threading.Lock()

    def once(self, method, ending, mishap, times=1):
        """At the next such requests raise `mishap`, or call it with the usual handling as its argument."""
        self.mishaps += [(method, ending, mishap)] * times

    def answer(self, method, path, values, upload):
        with self._lock:
            template, named = self._find(method, path)
            values = values | named
            self.requests.append((method, template, values))
            operation = (
                self.schema[template][method] if self.schema and (method, template) not in UNLISTED else None
            )
            if operation and (problems := pve_schema.request_problems(operation, values)):
                self.violations.append((method, template, problems))
                raise Refusal(400, "Parameter verification failed.", problems)

            def usual():
                if values.get("node", NODE) != NODE:
                    raise Refusal(500, f"hostname lookup '{values['node']}' failed")
                data = ROUTES[method, template](self, values | {"upload": upload} if upload else values)
                if operation and (problems := pve_schema.reply_problems(operation["returns"], data)):
                    self.violations.append((method, template, problems))
                return data

            for each in self.mishaps:
                if each[0] == method and template.endswith(each[1]):
                    self.mishaps.remove(each)
                    if isinstance(each[2], Exception):
                        raise each[2]
                    return each[2](usual)
            return usual()

    def _find(self, method, path):
        for known, template in ROUTES:
            pattern = re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", template.replace("{volume}", "(?P<volume>.+)"))
            if known == method and (match := re.fullmatch(pattern, path)):
                return template, match.groupdict()
        raise Refusal(501, f"Method '{method} {path}' not implemented")

    def task(self, kind, work):
        """It has no effect until it has been seen running, so a client that does not wait finds nothing."""
        upid = f"UPID:{NODE}:{len(self.tasks):08X}:00000001:6B000000:{kind}::lab@pve!qualify:"
        self.tasks[upid] = Task(work, polls=1)
        return upid

    def vm(self, values):
        found = self.vms.get(int(values["vmid"]))
        if not found or found.pool != POOL:
            raise Refusal(403, f"Permission check failed (/vms/{values['vmid']}, VM.Audit)")
        return found

    def powered(self, vm, on):
        vm.pid = 4000 + len(self.tasks) if on else None

    @route("GET", "/nodes/{node}/tasks/{upid}/status")
    def _task_status(self, values):
        if not (task := self.tasks.get(values["upid"])):
            raise Refusal(400, "Parameter verification failed.", {"upid": "no such task"})
        state = {"upid": values["upid"], "node": NODE, "id": "", "type": "", "user": "lab@pve"}
        state |= {"pid": 1, "pstart": 1, "starttime": 1}
        task.polls -= 1
        if task.polls >= 0:
            return state | {"status": "running"}
        task.exitstatus = task.exitstatus or task.work() or "OK"
        return state | {"status": "stopped", "exitstatus": task.exitstatus}

    @route("GET", "/nodes/{node}/version")
    def _version(self, _):
        return {"version": f"{self.version}.1", "release": self.version, "repoid": "0123abcd"}

    @route("GET", "/access/permissions")
    def _permissions(self, values):
        path = values["path"]
        held = [name for place, names in self.acl.items() if place in ("/", path) for name in names]
        return {path: dict.fromkeys(held, 0)}

    @route("GET", "/nodes/{node}/status")
    def _status(self, _):
        free = self.free_memory_gib << 30
        return {
            "boot-info": {"mode": "efi"},
            "cpu": 0.1,
            "cpuinfo": {"cores": 8, "cpus": 16, "sockets": 1, "model": "stand-in", "flags": self.flags},
            "current-kernel": {"machine": self.arch, "release": "6", "sysname": "Linux", "version": "1"},
            "loadavg": ["0.1"],
            "memory": {"total": 64 << 30, "used": (64 << 30) - free, "free": free, "available": free},
            "pveversion": f"pve-manager/{self.version}.1",
            "rootfs": {"avail": 1, "free": 1, "total": 2, "used": 1},
        }

    @route("GET", "/nodes/{node}/capabilities/qemu/machines")
    def _machines(self, _):
        return [{"id": f"pc-{kind}-9.2", "type": kind, "version": "9.2"} for kind in self.machines]

    @route("GET", "/nodes/{node}/capabilities/qemu/cpu")
    def _cpus(self, _):
        return [{"name": name, "custom": 0, "vendor": "default"} for name in self.cpu_types]

    @route("GET", "/nodes/{node}/storage")
    def _storages(self, _):
        common = {"type": "dir", "active": 1, "avail": self.free_gib << 30}
        return [{"storage": name, "content": content, **common} for name, content in self.storages.items()]

    @route("GET", "/cluster/resources")
    def _resources(self, _):
        pools = [{"id": f"/pool/{name}", "type": "pool", "pool": name} for name in self.pools]
        # No name: Proxmox has none here for a VM that is a few seconds old.
        return pools + [
            {"id": f"qemu/{vmid}", "type": "qemu", "vmid": vmid, "node": NODE, "pool": vm.pool}
            for vmid, vm in self.vms.items()
        ]

    @route("GET", "/cluster/nextid")
    def _nextid(self, _):
        return next(vmid for vmid in range(100, 1000) if vmid not in self.vms)

    @route("POST", f"{STORE}/upload")
    def _upload(self, values):
        content, name, data = values["content"], values["filename"], values["upload"]
        if not re.fullmatch(r"[\w.-]+\.(iso)" if content == "iso" else r"[\w.-]+\.(qcow2|raw)", name):
            raise Refusal(400, "Parameter verification failed.", {"filename": "wrong file extension"})

        def work():
            if (got := hashlib.sha256(data).hexdigest()) != values.get("checksum", got):
                return f"checksum mismatch: got '{got}' != expect '{values['checksum']}'"
            self.volumes[f"{values['storage']}:{content}/{name}"] = data
            return None

        return self.task("imgcopy", work)

    @route("GET", f"{STORE}/content")
    def _content(self, values):
        start = f"{values['storage']}:{values['content']}/"
        own = {volid: data for volid, data in self.volumes.items() if volid.startswith(start)}
        return [
            {"volid": volid, "format": volid.split(".")[-1], "size": len(data)} for volid, data in own.items()
        ]

    @route("DELETE", f"{STORE}/content/{{volume}}")
    def _delete_volume(self, values):
        return self.task("imgdel", lambda: self.volumes.pop(values["volume"]) and None)

    @route("POST", "/nodes/{node}/qemu")
    def _create(self, values):
        vmid = int(values["vmid"])
        if values.get("pool") != POOL:
            raise Refusal(403, "Permission check failed")
        if vmid in self.vms:
            raise Refusal(500, f"unable to create VM {vmid} - VM {vmid} already exists on node '{NODE}'")
        config = {key: value for key, value in values.items() if key not in ("node", "vmid", "pool")}

        def work():
            for number, (key, value) in enumerate(sorted(config.items())):
                for volid in re.findall(r"\w+:(?:iso|import)/[^,]+", value):
                    if volid not in self.volumes:
                        return f"unable to create VM {vmid} - volume '{volid}' does not exist"
                value = re.sub(r",import-from=[^,]+", ",size=3G", value)
                config[key] = re.sub(r"^disks:\d+", f"disks:vm-{vmid}-disk-{number}", value)
            self.vms[vmid] = Vm(config)
            return None

        return self.task("qmcreate", work)

    @route("GET", f"{VM}/config")
    def _config(self, values):
        numbers = {"agent", "memory"}  # these are property strings, however they look
        config = self.vm(values).config.items()
        return {"digest": "0" * 40} | {
            k: int(v) if v.isdigit() and k not in numbers else v for k, v in config
        }

    @route("POST", f"{VM}/config")
    def _set(self, values):
        changes = {key: value for key, value in values.items() if key not in ("node", "vmid")}
        return self.task("qmconfig", lambda: self.vm(values).config.update(changes))

    @route("PUT", f"{VM}/resize")
    def _resize(self, values):
        config, disk = self.vm(values).config, values["disk"]
        resized = config[disk].replace("size=3G", f"size={values['size']}")
        return self.task("resize", lambda: config.update({disk: resized}))

    @route("POST", f"{VM}/status/start")
    def _start(self, values):
        vm = self.vm(values)
        if vm.config.get("kvm") != "0" and "vmx" not in self.flags:
            return self.task("qmstart", lambda: "KVM virtualisation configured, but not available.")
        return self.task("qmstart", lambda: self.powered(vm, True))

    @route("POST", f"{VM}/status/stop")
    def _stop(self, values):
        return self.task("qmstop", lambda: self.powered(self.vm(values), False))

    @route("GET", f"{VM}/status/current")
    def _current(self, values):
        vm, state = self.vm(values), {"vmid": int(values["vmid"]), "ha": {"managed": 0}}
        running = {"status": "running", "qmpstatus": vm.qmpstatus, "pid": vm.pid}
        return state | (running if vm.pid else {"status": "stopped", "qmpstatus": "stopped"})

    @route("DELETE", VM)
    def _destroy(self, values):
        if self.vm(values).pid:
            raise Refusal(500, f"VM {values['vmid']} is running - destroy failed")
        return self.task("qmdestroy", lambda: self.vms.pop(int(values["vmid"])) and None)

    @route("POST", f"{VM}/agent/ping")
    def _ping(self, values):
        if self.vm(values).config["agent"] == "0":
            raise Refusal(500, "QEMU guest agent is not running")
        return {"result": {}}

    @route("GET", f"{VM}/agent/info")
    def _info(self, values):
        offered = self.vm(values).agent_offers_exec
        return {"result": {"supported_commands": [{"name": "guest-exec", "enabled": offered}]}}

    @route("POST", f"{VM}/agent/exec")
    def _exec(self, values):
        if not self.vm(values).agent_offers_exec:
            raise Refusal(500, "Agent error: Command guest-exec has been disabled")
        return {"pid": 77}
