"""names.txt lists every module and name that a release has offered. Lines are added, and never removed."""

import ast
import inspect
import pickle
import re
import subprocess
import sys
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import pytest
from omnia_guest.core import aliases

LINE = re.compile(r"([\w.]+)(?::([\w.]+)(\(.*\))?)?")
PROMISED = defaultdict(list)
for line in Path(__file__).with_name("names.txt").read_text().splitlines():
    module, name, arguments = LINE.fullmatch(line).groups()
    PROMISED[f"omnia_guest.{module}"] += [(name, arguments)] if name else []


def has_field(cls, name):
    """A field with no default, or one that a method sets, is no attribute of the class."""
    ours = [each for each in cls.__mro__ if each.__module__.startswith("omnia_guest.")]
    if any(name in inspect.get_annotations(each) for each in ours):
        return True
    nodes = (node for each in ours for node in ast.walk(ast.parse(inspect.getsource(each))))
    stored = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
    return f"self.{name}" in map(ast.unparse, stored)


def require_taken(function, arguments):
    """Each way of calling that `arguments` allowed must still bind, and to the same parameters."""
    getattr(function, "model_rebuild", bool)()  # a model gets its signature at its first use
    then, now = ast.parse(f"def f{arguments}: ...").body[0].args, inspect.signature(function)
    only, either, named = (
        [each.arg for each in kind] for kind in (then.posonlyargs, then.args, then.kwonlyargs)
    )
    required = (only + either)[: len(only + either) - len(then.defaults)]
    required_named = [name for name, default in zip(named, then.kw_defaults, strict=True) if not default]
    now.bind(*required, **dict.fromkeys(required_named))
    now.bind(*only, **dict.fromkeys(either + named))
    bound = now.bind(*only, *either, **dict.fromkeys(named)).arguments
    assert [bound.get(name) for name in either] == either
    kinds = {each.kind for each in now.parameters.values()}
    assert not then.vararg or inspect.Parameter.VAR_POSITIONAL in kinds
    assert not then.kwarg or inspect.Parameter.VAR_KEYWORD in kinds


@pytest.mark.parametrize("module", PROMISED)
def test_each_released_name_is_there_and_takes_its_arguments(module):
    found, broken = import_module(module), []
    for name, arguments in PROMISED[module]:
        top, _, member = name.partition(".")
        try:
            value = getattr(found, top)
            if member and not arguments:
                assert hasattr(value, member) or has_field(value, member)
            elif arguments:
                require_taken(getattr(value, member) if member else value, arguments)
        except (AttributeError, TypeError, AssertionError) as error:
            broken.append(f"{name}{arguments or ''}: {error}")
    assert not broken, "Keep these, or add them to core/aliases/table.txt:\n" + "\n".join(broken)


@pytest.mark.parametrize(
    "now",
    [lambda a: 0, lambda b, a, *, c: 0, lambda a, b, *, c: 0, lambda a, b=0, *, d: 0, lambda a, *, b=0, c: 0],
)
def test_a_dropped_reordered_renamed_or_newly_required_argument_is_noticed(now):
    require_taken(lambda a, b=0, more=0, *, c=0: 0, "(a, b=..., *, c)")
    with pytest.raises((TypeError, AssertionError)):
        require_taken(now, "(a, b=..., *, c)")


def test_the_table_holds_only_released_names_and_each_is_the_very_object():
    def find(place):
        module, _, name = place.partition(":")
        return getattr(import_module(module), name) if name else import_module(module)

    for old, new in aliases._table().items():
        module, _, name = old.partition(":")
        assert module in PROMISED and (not name or name in dict(PROMISED[module])), old
        assert find(old) is find(new), old


def test_a_class_pickled_under_its_released_name_loads():
    assert pickle.loads(b"comnia_guest.builder.lock\nLock\n.").__name__ == "Lock"


def test_what_was_never_offered_is_still_missing():
    with pytest.raises(ModuleNotFoundError):
        import_module("omnia_guest.builder.never")
    assert not hasattr(import_module("omnia_guest.builder.debian"), "never")


@pytest.mark.parametrize("folder", sorted({old.partition(":")[0].split(".")[1] for old in aliases._table()}))
def test_an_old_name_works_as_a_programs_first_import(folder):
    gone = (old for old in aliases._table() if old.startswith(f"omnia_guest.{folder}."))
    subprocess.run(
        [sys.executable, "-c", f"import {min(gone, key=lambda old: ':' in old).partition(':')[0]}"],
        check=True,
    )


def test_starting_a_command_does_not_read_the_table():
    script = (
        "import omnia_guest.cli.guest.main, omnia_guest.cli.release.main, omnia_guest.cli.rollout.main\n"
        "import omnia_guest.configure.workflow\n"
        "from omnia_guest.core import aliases\n"
        "assert aliases._table.cache_info().misses == 0"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
