import json

from omnia_guest.core import events
from omnia_guest.qualify.runner.journal import Relay


def test_workers_steps_nest_apart_and_a_dead_workers_steps_fail(tmp_path):
    lines = [
        (1, "start", "a"),
        (2, "start", "b"),
        (1, "start", "boot"),
        (2, "note", "hello"),
        (2, "done", "b"),
    ]
    text = "".join(
        json.dumps({"worker": w, "kind": k, "message": m, "fields": {}}) + "\n" for w, k, m in lines
    )
    (tmp_path / "journal").write_text(text + '{"worker": 1, "ki')
    heard = []
    with events.step("qualify"), events.listening(heard.append):
        Relay(tmp_path / "journal").close()
    assert [(each.kind, "/".join([*each.path, each.message])) for each in heard][2:] == [
        ("start", "qualify/a/boot"),
        ("note", "qualify/b/hello"),
        ("done", "qualify/b"),
        ("failed", "qualify/a/boot"),
        ("failed", "qualify/a"),
    ]
