"""The supported workflow: validate and configure guests over SSH."""

import warnings

from ..core import aliases

# asyncssh still supports old key types, and cryptography says so on each import.
warnings.filterwarnings("ignore", message=".*deprecated", module=r"asyncssh\.crypto")
aliases.install()
