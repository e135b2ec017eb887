import subprocess

import pytest
from omnia_guest.builder.image import compare, disk, qcow2
from omnia_guest.builder.store import tree
from omnia_guest.core import files


def small_disk(home, suffix, contents, loader):
    for name, (text, mode) in contents.items():
        files.write(home / "root" / name, text, mode=mode)
    (home / "root/link").symlink_to("etc")
    tree.clamp_times(home, 1000)
    with (home / "raw").open("wb") as file:
        file.truncate(disk.ROOT_START + 8 * disk.MIB)
    esp = f"raw@@{disk.ESP_START}"
    script = f"""PATH=$PATH:/usr/sbin
        mke2fs -q -F -t ext4 -E offset={disk.ROOT_START} -d root raw 4M
        mformat -i {esp} -T 4096 :: && echo {loader} | mcopy -i {esp} - ::/loader.conf
        zstd -q raw -o disk.zst"""
    subprocess.run(["sh", "-ec", script], cwd=home, check=True)
    qcow2.write(home / "raw", home / "disk.qcow2")
    return home / f"disk.{suffix}"


@pytest.mark.parametrize("suffix", ["qcow2", "zst"])
def test_the_files_that_differ_are_named_and_no_others(tmp_path, suffix):
    same = {"etc/same": ("1", 0o644)}
    before = same | {"etc/stamp": ("Monday", 0o644), "etc/key": ("k", 0o600), "old": ("", 0o644)}
    after = same | {"etc/stamp": ("Friday", 0o644), "etc/key": ("k", 0o644), "new": ("", 0o644)}
    first, second = (
        small_disk(tmp_path / "a", suffix, before, "a"),
        small_disk(tmp_path / "b", suffix, after, "b"),
    )
    assert compare.disks(first, second, tmp_path) == [
        "/efi/loader.conf (content)",
        "/etc/key (mode)",
        "/etc/stamp (content)",
        "/new (only in the rebuild)",
        "/old (only in the release)",
    ]
