"""Send requests to OpenCHAMI. The token is read here, so it never passes through Ansible."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

# This one runs on our own machine, with our own Python.
from omnia_guest.core import network
from omnia_guest.core.secrets import Url

from .common import Refused


def work(request: dict[str, Any]) -> dict[str, Any]:
    headers = {"Content-Type": "application/json"}
    if request["token_file"]:
        token = Path(request["token_file"]).read_text(encoding="utf-8-sig").strip()
        headers["Authorization"] = f"Bearer {token}"
    ca = Path(request["ca"]) if request["ca"] else None
    for each in request["requests"]:
        url, body = Url(each["url"]), json.dumps(each["body"]) if "body" in each else None
        response = network.request(each["method"], url, ca=ca, headers=headers, data=body)
        if response.status_code not in (200, 201, 204):
            raise Refused(f"{each['method']} {url.path} gave {response.status_code}: {response.text[:300]}")
    return {}
