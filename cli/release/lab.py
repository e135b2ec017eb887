"""Commands that use the lab."""

from ..common.app import new_app

app = new_app("")
