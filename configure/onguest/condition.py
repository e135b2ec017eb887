"""The state of the machine under Kubernetes: kernel, folders, units, runtime and firewall."""

import os
import re
import time
import tomllib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from .kube import KUBERNETES
from .network import addresses
from .system import altered, processes, read, run

_UNITS = ("containerd", "kubelet", "keepalived", "omnia-guest-routes")
_PROPERTIES = "LoadState,ActiveState,SubState,UnitFileState,NRestarts,ActiveEnterTimestampMonotonic"
_SYSCTL_FOLDERS = ("/usr/lib", "/usr/local/lib", "/run", "/etc")  # a later one's file hides its namesake
_TROUBLE = re.compile(r'^[EF]\d{4} |level=(error|fatal)|^(?![IW]\d{4} |time=")\S')
_RECENT = 45  # seconds; the kubelet repeats what it still suffers from more often than that


def _sysctl(key: str) -> dict[str, str | None]:
    files = {path.name: path for at in _SYSCTL_FOLDERS for path in Path(at, "sysctl.d").glob("*.conf")}
    line = re.compile(rf"(?m)^\s*-?{key.replace('.', '[./]')}\s*=\s*(\S+)")
    said = [
        (value, str(files[name])) for name in sorted(files) for value in line.findall(read(files[name]) or "")
    ]
    at_boot, file = said[-1] if said else (None, None)
    live = Path("/proc/sys", *key.split("."))  # not by `read`: the kernel refuses so large a buffer here
    return {"now": live.read_text().strip() if live.exists() else None, "at_boot": at_boot, "file": file}


def _folder(name: str) -> dict[str, Any]:
    """Of the filesystem that holds it, or would."""
    mounts = {line.split()[4] for line in (read("/proc/self/mountinfo") or "").splitlines()}
    path = Path(name).resolve()
    mount = next(each for each in (path, *path.parents) if str(each) in mounts)
    found = os.statvfs(mount)
    return {
        "mount": str(mount),
        "size": found.f_blocks * found.f_frsize,
        "free": found.f_bavail * found.f_frsize,
        "free_inodes": found.f_favail if found.f_files else None,
        "read_only": bool(found.f_flag & os.ST_RDONLY),
        "noexec": bool(found.f_flag & os.ST_NOEXEC),
    }


def _units(seconds: float) -> dict[str, Any]:
    done = run(["systemctl", "show", f"--property={_PROPERTIES}", *_UNITS], seconds)
    if done["code"]:
        raise OSError(f"systemctl show: {done['stderr'].strip()}")
    found = {}
    for name, block in zip(_UNITS, done["stdout"].split("\n\n"), strict=True):
        unit = dict(line.split("=", 1) for line in block.splitlines())
        age = time.monotonic() - int(unit["ActiveEnterTimestampMonotonic"]) / 1e6
        found[name] = {
            "state": "masked" if unit["LoadState"] == "masked" else unit["ActiveState"],
            "enabled": unit["UnitFileState"] == "enabled",
            "exits": unit["SubState"].startswith("auto-restart") or (int(unit["NRestarts"]) > 0 and age < 5),
        }
    return found


def _runtime(driver: str | None, runs: bool, seconds: float) -> dict[str, Any]:
    """Its file may hold logins. containerd is slow to ask, so it is asked only if that leaves a doubt."""
    with suppress(tomllib.TOMLDecodeError, AttributeError):
        config = tomllib.loads(read("/etc/containerd/config.toml") or "")
        found = _of_runtime(config)
        if (
            runs
            and not (config.get("imports") or found["disabled"])
            and found["cgroup_driver"] == (driver or "systemd")
        ):
            return found
    done = run(["containerd", "config", "dump"], seconds)
    if done["code"]:
        return {"error": done["stderr"].strip()[-500:]} if done["code"] > 0 else {}
    return _of_runtime(tomllib.loads(done["stdout"]))


def _of_runtime(config: dict[str, Any]) -> dict[str, Any]:
    cri = config.get("plugins", {}).get("io.containerd.grpc.v1.cri", {})
    # From containerd 2 on, these keys are elsewhere, and the kubelet takes the runtime's driver.
    runc = cri.get("containerd", {}).get("runtimes", {}).get("runc", {}).get("options")
    return {
        "disabled": [name for name in config.get("disabled_plugins", []) if name.endswith("cri")],
        "cgroup_driver": None if runc is None else "systemd" if runc.get("SystemdCgroup") else "cgroupfs",
        "sandbox_image": cri.get("sandbox_image"),
    }


def _images(seconds: float) -> list[str] | None:
    """Those that have all their layers: a load that was cut short leaves names with none."""
    done = run(["ctr", "--namespace=k8s.io", "images", "check", "--quiet"], seconds)
    return None if done["code"] else [name for name in done["stdout"].split() if "sha256:" not in name]


def _tables(seconds: float) -> dict[str, Any]:
    listed = run(["nft", "list", "tables"], seconds)
    if listed["code"]:
        return {}
    ours = run(["nft", "list", "table", "ip", "omnia-guest"], seconds)
    tables = [line.removeprefix("table ") for line in listed["stdout"].splitlines()]
    return {"tables": tables, "masquerades": "masquerade" in ours["stdout"] or ours["code"] < 0}


def _names(folder: str | Path, pattern: str = "*") -> list[str]:
    return sorted(path.name for path in Path(folder).glob(pattern) if not path.name.startswith("."))


def _value(text: str | None, key: str) -> str | None:
    found = re.search(rf"(?m)^{key}: *\"?([^\s\"]+)", text or "")
    return found and found[1]


def condition(
    sysctls: list[str], folders: list[str], files: list[str], sets: Mapping[str, list[str]], seconds: float
) -> dict[str, Any]:
    """Quick enough for every `status`. `sets` has the paths of each set of files that was installed."""
    kubelet, manifests = read("/var/lib/kubelet/config.yaml"), KUBERNETES / "manifests"
    running, driver = processes(), _value(kubelet, "cgroupDriver")
    runs = "containerd" in running.values()
    with ThreadPoolExecutor() as pool:
        units, tables = pool.submit(_units, seconds), pool.submit(_tables, seconds)
        images = pool.submit(_images, seconds) if runs else None  # ctr would wait for it
        runtime = _runtime(driver, runs, seconds)
    resolver = _value(kubelet, "resolvConf")
    etcd = [pid for pid, name in running.items() if name == "etcd"]
    quotas = re.findall(
        r"--quota-backend-bytes=(\d+)", "".join(read(f"/proc/{pid}/cmdline") or "" for pid in etcd)
    )
    return {
        "sysctls": {key: _sysctl(key) for key in sysctls},
        "folders": {name: _folder(name) for name in folders},
        "addresses": addresses(),
        "units": units.result(),
        "runtime": runtime,
        "images": images and images.result(),
        "firewall": tables.result() or None,
        "cgroup_driver": driver,
        "lost_resolver": resolver if resolver and read(resolver) is None else None,
        "absent": [path for path in files if not Path(path).exists()],
        # A power cut leaves a file that was just written empty, or full of zeros.
        "empty": [path for path in files if (text := read(path)) is not None and not text.strip("\0 \n")],
        "altered": [name for name, paths in sets.items() if altered(name, paths)],
        "manifests": {name: _value(read(manifests / name), "  name") for name in _names(manifests)},
        "cni_files": [
            name for name in _names("/etc/cni/net.d") if name.endswith((".conf", ".conflist", ".json"))
        ],
        "etcd_folder": _names("/var/lib/etcd"),
        "etcd_quota": int(quotas[-1]) if quotas else 0,
        "proxy_runs": "kube-proxy" in running.values(),
    }


def complaints(units: Mapping[str, bool], seconds: float) -> dict[str, list[str]]:
    """Each unit's recent errors, each kind once. Of one that keeps exiting, those of its last start."""
    found = {}
    for name, exits in units.items():
        asked = [f"--since=-{_RECENT}s", f"_SYSTEMD_UNIT={name}.service"]
        if not exits:
            start = run(["systemctl", "show", "--value", "--property=InvocationID", name], seconds)
            asked.append(f"_SYSTEMD_INVOCATION_ID={start['stdout'].strip()}")
        # A program that ends at once has ended before journald looks up its unit.
        asked += ["+", f"SYSLOG_IDENTIFIER={name}"] * exits
        text = run(["journalctl", "--quiet", "--output=short-unix", "--lines=2000", *asked], seconds)[
            "stdout"
        ]
        said = [
            each for each in re.findall(r"(?m)^\S+ \S+ \S+\[(\d+)\]: (.*)", text) if _TROUBLE.search(each[1])
        ]
        kinds: dict[str, str] = {}
        for line in (line for pid, line in said if pid == said[-1][0]):
            kinds.pop(kind := re.sub(r"[\da-f]{8,}|\d+", "", line), None)
            kinds[kind] = re.sub(r'^[EF]\d{4} .*?\] |\\+(?=")', "", line)[
                :700
            ]  # less klog's head and escapes
        found[name] = list(kinds.values())[-20:]
    return found


def filters(seconds: float) -> list[dict[str, Any]]:
    """Each chain on a hook, in a table that drops packets for another reason than Kubernetes' own."""
    ruleset = run(["nft", "--terse", "--stateless", "list", "ruleset"], seconds)["stdout"]
    found = []
    for table, body in re.findall(r"(?ms)^table (\S+ \S+) \{$(.*?)^\}", ruleset):
        if table.endswith((" kube-proxy", " calico")) or table.startswith("ip6 "):
            continue
        chains = dict(re.findall(r"(?ms)^\tchain (\S+) \{$(.*?)^\t\}", body))
        for name, rules in chains.items():
            hook = re.search(r"type filter hook (\w+)", rules)
            if hook and (drops := _drops(name, chains, set())):
                found.append({"table": table, "chain": name, "hook": hook[1], "drops": drops[:5]})
    return found


def _drops(name: str, chains: dict[str, str], met: set[str]) -> list[str]:
    if name in met or name.startswith(("KUBE-", "cali-")):
        return []
    met.add(name)
    rules = chains.get(name, "")
    own = [line.strip() for line in rules.splitlines() if re.search(r'\b(drop|reject|"REJECT")', line)]
    return own + [
        rule for to in re.findall(r"(?:jump|goto) (\S+)", rules) for rule in _drops(to, chains, met)
    ]


def listeners(seconds: float) -> dict[str, str]:
    """By TCP port, the program that listens and its process id."""
    listed = run(["ss", "--listening", "--tcp", "--numeric", "--processes", "--no-header"], seconds)["stdout"]
    found = re.findall(r'(?m)^\S+ +\d+ +\d+ +\S+:(\d+) .*?\(\("([^"]+)",pid=(\d+)', listed)
    return {port: f"{name} {pid}" for port, name, pid in found}
