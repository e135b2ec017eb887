"""Send requests to OpenCHAMI. The token is read here, so it never passes through Ansible."""

from __future__ import annotations

from pathlib import Path
from typing import Any

# This one runs on our own machine, with our own Python.
from omnia_guest.core.network import Unavailable
from omnia_guest.core.secrets import Url, redact
from omnia_guest.rollout.gateway import Gateway

from .common import Refused


def work(request: dict[str, Any]) -> dict[str, Any]:
    """After a fault that may pass, the caller looks again: a request that got no answer may have worked."""
    ca, token_file = (Path(request[key]) if request[key] else None for key in ("ca", "token_file"))
    gateway = Gateway(ca, token_file, request.get("token_command"))
    for each in request["requests"]:
        try:
            gateway.ask(each["method"], Url(each["url"]), each.get("body"))
        except Unavailable as error:
            if error.may_pass:
                return {"again": redact(str(error))}
            raise Refused(redact(str(error))) from None
    return {}
