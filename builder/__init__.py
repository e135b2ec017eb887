"""From a lock and elements to a candidate release."""

from ..core import aliases

aliases.install()
