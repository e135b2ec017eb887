"""The code of the first release, from this checkout's history."""

import subprocess
from pathlib import Path

import pytest

RELEASED, ROOT = "31ac48b", Path(__file__).parents[2]
# For that code to run, given a root tree and a folder: it makes a release that both versions can read.
MAKE_RELEASE = """\
import pathlib, sys
from tests.cluster.site import release_for
release_for(*map(pathlib.Path, sys.argv[1:]))
"""


def released_code(folder):
    """With `folder` as PYTHONPATH, a program imports it in the place of today's."""
    if subprocess.run(["git", "cat-file", "-e", RELEASED], cwd=ROOT, check=False).returncode:
        pytest.skip(f"this checkout lacks the commit {RELEASED}")
    code = folder / "omnia_guest"
    subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, code], check=True)
    subprocess.run(["git", "checkout", "--quiet", RELEASED], cwd=code, check=True)
    (code / "__init__.py").touch()
    return code
