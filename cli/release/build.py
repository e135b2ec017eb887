"""Commands that build."""

from ..common.app import new_app

app = new_app("")
