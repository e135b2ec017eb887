"""Debian's NFS-Ganesha, which needs no NFS in the kernel. It is unpacked: installing starts services."""

import re
import socket
from contextlib import contextmanager

from omnia_guest.core import files, paths, process, wait
from omnia_guest.core.findings import Stage

from tests.cluster.nodes import run

CONFIG = """\
NFS_CORE_PARAM {{ Protocols = 4; Enable_NLM = false; Enable_RQUOTA = false;
                  Plugins_Dir = "{libraries}/ganesha"; }}
# With 4.2, the guest reads zeros from Ganesha 4.3.
NFSV4 {{ Minor_Versions = 0, 1; Graceless = true; UseGetpwnam = true; RecoveryRoot = "{folder}/state"; }}
NFS_KRB5 {{ Active_krb5 = false; }}
EXPORT {{ Export_Id = 1; Path = "{folder}/export"; Pseudo = /k8s; Access_Type = RW; Squash = None;
          SecType = sys; FSAL {{ Name = VFS; }} }}
"""


def _unpacked():
    home = paths.cache_dir() / "test-programs" / "nfs-ganesha"
    with files.lock(home.with_suffix(".lock"), stage=Stage.PROVIDER, timeout=600):
        if not home.exists():
            with files.staged(home) as folder:
                plan = run("apt-get", "install", "--simulate", "--reinstall", "--no-install-recommends",
                           "nfs-ganesha", "nfs-ganesha-vfs").stdout  # fmt: skip
                run("apt-get", "download", *re.findall(r"(?m)^Inst (\S+)", plan), cwd=folder)
                for package in folder.glob("*.deb"):
                    run("dpkg-deb", "--extract", package, folder)
    return home


class Server:
    """It exports `folder`/export as /k8s. Make it before entering a namespace, as it may download."""

    def __init__(self, folder, address):
        self.home, self.folder, self.address = _unpacked(), folder, address
        self.export = folder / "export"
        self.export.mkdir(parents=True)
        (folder / "state").mkdir()

    @contextmanager
    def serving(self):
        libraries, log = self.home / "usr/lib/x86_64-linux-gnu", self.folder / "log"
        files.write(self.folder / "conf", CONFIG.format(libraries=libraries, **vars(self)))
        argv = [
            self.home / "usr/bin/ganesha.nfsd",
            "-F",
            "-f",
            self.folder / "conf",
            "-p",
            self.folder / "pid",
        ]
        found = (
            f"{libraries}:{libraries}/ganesha:{self.home}/usr/lib/ganesha:{self.home}/lib/x86_64-linux-gnu"
        )
        env = {"LD_LIBRARY_PATH": found, "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={self.folder}/no-bus"}
        with process.spawn([*process.TIED, *argv, "-L", "STDERR"], stage=Stage.PROVIDER, env=env, log=log):
            assert wait.until(self._listens, timeout=60), process.tail(log)
            yield

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex((self.address, 2049)) == 0
