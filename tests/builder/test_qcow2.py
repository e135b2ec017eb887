import os
import random
import subprocess

import pytest
from omnia_guest.builder.image import qcow2

CLUSTER = qcow2.CLUSTER


def raw_disk(path, size):
    """Text, noise that cannot be compressed, written zeros and holes, also past the first table."""
    noise = random.Random(1)
    with path.open("wb") as file:
        file.truncate(size)
        for start in range(0, size - 40 * CLUSTER, 300 * 1024**2):
            file.seek(start + 17)
            for _ in range(6):
                file.write(noise.randbytes(2 * CLUSTER) + bytes(2 * CLUSTER))
                file.write(noise.randbytes(CLUSTER // 2).hex().encode())
        file.seek(size - 3)
        file.write(b"end")
    return path


@pytest.mark.parametrize("size", [512, 41 * CLUSTER + 512, 1300 * 1024**2])
def test_qemu_reads_the_same_disk_and_finds_no_fault(tmp_path, size):
    raw, image = raw_disk(tmp_path / "raw", size), tmp_path / "qcow2"
    qcow2.write(raw, image)
    subprocess.run(["qemu-img", "check", "-f", "qcow2", image], check=True)
    subprocess.run(["qemu-img", "compare", "-f", "raw", "-F", "qcow2", raw, image], check=True)


def test_qemu_can_grow_it_and_write_to_it(tmp_path):
    image = tmp_path / "qcow2"
    qcow2.write(raw_disk(tmp_path / "raw", 64 * CLUSTER), image)
    subprocess.run(["qemu-img", "resize", image, "20G"], check=True)
    commands = ["write -P 7 100k 1M", "write -P 8 19G 64k", "read -P 7 100k 1M"]
    subprocess.run(["qemu-io", *(f"-c{command}" for command in commands), image], check=True)
    subprocess.run(["qemu-img", "check", image], check=True)


def test_the_bytes_depend_neither_on_cores_nor_on_holes(tmp_path, monkeypatch):
    sparse = raw_disk(tmp_path / "sparse", 200 * CLUSTER)
    (tmp_path / "full").write_bytes(sparse.read_bytes())
    for name, cores in (("sparse", 1), ("full", 7)):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, cores=cores: range(cores))
        qcow2.write(tmp_path / name, tmp_path / f"{name}.qcow2")
    assert (tmp_path / "sparse.qcow2").read_bytes() == (tmp_path / "full.qcow2").read_bytes()
