"""One piece of our own work in a process of its own: child.py REPORT raw|kubernetes|compress|cli ARGUMENT...

It writes each step's time and its own peak memory to REPORT.
"""

import json
import re
import sys
from pathlib import Path

from omnia_guest.core import events


def stages(what: str, lock: str, elements_folder: str) -> int:
    from omnia_guest.builder import candidate
    from omnia_guest.builder.pipeline import Formats
    from omnia_guest.builder.rootfs import elements
    from omnia_guest.core import files

    elements.BUNDLED = Path(elements_folder)
    with candidate.opened(candidate.BuildSettings(lock=Path(lock), offline=True)) as pipeline:
        if what == "kubernetes" and pipeline.base:
            with events.step("alone"):
                return int(not pipeline.kubernetes)
        if what == "raw":
            pipeline.write_raw(Path(lock).with_name("ours.raw"))
            return 0
        with files.scratch(pipeline.stages.folder) as work:
            formats = Formats(pipeline, work)
            formats.qcow2()
            formats.zstd()
    return 0


def main(report: str, what: str, *arguments: str) -> int:
    seen: list[events.Event] = []
    with events.listening(seen.append):
        if what == "cli":
            from omnia_guest.cli.release.main import main as release

            code = release(arguments)
        else:
            code = stages(what, *arguments)
    steps = {each.message: each.seconds for each in seen if each.kind == "done"}
    (peak,) = re.findall(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())
    Path(report).write_text(json.dumps({"steps": steps, "bytes": int(peak) * 1024}))
    return code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
