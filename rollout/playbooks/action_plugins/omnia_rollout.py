"""The task `omnia_rollout`: run a program of rollout/onhost with a request, and return `rollout_result`.

An ordinary module would cost each call half as much CPU again, and its arguments would reach syslog.
"""

import json
import shlex
from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase

PROGRAMS = Path(__file__).resolve().parents[2] / "onhost"
START = """\
import json, sys, types
sources, request = json.loads({!r})
for name, source in sources.items():
    module = sys.modules[name] = types.ModuleType(name)
    module.__package__ = "onhost"
    exec(compile(source, name, "exec"), vars(module))
sys.modules["onhost.common"].serve(module.work, request)
"""


class ActionModule(ActionBase):  # type: ignore[misc]
    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        names = ("common", self._task.args["program"])
        sources = {"onhost": ""} | {f"onhost.{name}": (PROGRAMS / f"{name}.py").read_text() for name in names}
        script = START.format(json.dumps([sources, self._task.args.get("request", {})]))
        python = (task_vars or {})["ansible_python_interpreter"]
        ran = self._low_level_execute_command(f"{shlex.quote(python)} -I -", in_data=script.encode())
        if ran["rc"] or not ran["stdout_lines"]:
            return {"failed": True, "msg": f"{python} exited with {ran['rc']}.", "stderr": ran["stderr"]}
        return dict(json.loads(ran["stdout_lines"][-1]))
