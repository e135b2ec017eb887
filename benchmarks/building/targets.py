"""What each figure is compared with."""

from ..turns import Target

# The peers are given our Kubernetes files, so the time to make those is added to theirs.
_GIVEN = "Kubernetes' files alone"
_BASELINE = (_GIVEN, "baseline: diskimage-builder", "baseline: mkfs", "baseline: qemu-img")
TARGETS = [
    Target("to the raw disk, empty stage cache / baseline", "empty", _BASELINE, 0.6),
    Target("the same / mkosi", "empty", (_GIVEN, "mkosi: mkosi", "mkosi: mkfs"), 0.6),
    Target("after editing a configuration element / baseline", "edited", _BASELINE, 0.15),
    Target("compressing both formats / qemu-img convert -c", "compress", ["baseline: qemu-img"], 0.7),
    Target("rebuild with nothing changed / baseline", "unchanged", _BASELINE, 0.02),
    Target("power-on to SSH / a plain Debian guest", "boot", ["plain boot"], 0.5),
    Target("omnia-guest --help / an empty typer program", "help", ["typer"], 1.5),
    Target("the same / that program without rich, as ours is", "help", ["typer without rich"], 1.5),
    Target("the qcow2", "qcow2", (), 400),
    Target("our own process's peak memory", "memory", (), 300),
]
