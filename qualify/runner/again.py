"""Ask the worker that keeps a scenario's guests up to run one check on them again."""

import secrets
from collections.abc import Callable, Mapping
from pathlib import Path

from ...core import documents, files, wait
from ...core.documents import Model
from ...core.findings import Stage
from ...core.secrets import redact
from ..lab import provider
from ..lab.labs import Lab
from ..scenarios.scenario import OwnCheck

LONGEST = 4 * 3600  # each check has a shorter deadline of its own


class Order(Model):
    """Written and read by one version."""

    check: str
    own: OwnCheck | None = None


class Answer(Model):
    passed: bool
    detail: str


def ask(lab: Lab, scenario: str, order: Order, contents: Mapping[str, bytes]) -> Answer:
    if not (orders := lab.folder / "orders" / scenario).is_dir():
        raise provider.fault(
            f"The guests of {scenario} are still at their checks.", "Wait until they are kept."
        )
    folder = orders / secrets.token_hex(4)
    for name, data in contents.items():
        files.write(folder / "suite" / name, data)
    files.write_json(folder / "order.json", order.model_dump(mode="json"))
    answer = folder / "answer.json"
    wait.until(lambda: answer.exists() or not lab.first_process(), timeout=LONGEST)
    if not answer.exists():
        raise provider.fault("The lab gave no answer.", "Start it again with `omnia-release lab up`.")
    return documents.load_json(answer, Answer, stage=Stage.PROVIDER)


def serve(orders: Path, run: Callable[[Order, Path], str], seconds: float) -> None:
    def answer_all() -> None:
        for path in orders.glob("*/order.json"):
            order = documents.load_json(path, Order, stage=Stage.INTERNAL)
            path.unlink()
            try:
                passed, detail = True, run(order, path.with_name("suite"))
            except Exception as error:  # no check may take the guests down
                passed, detail = False, str(error) or repr(error)
            files.write_json(path.with_name("answer.json"), {"passed": passed, "detail": redact(detail)})

    wait.until(answer_all, timeout=seconds)
