"""Commands that work on live guests."""

from ..common.app import new_app

app = new_app("")
