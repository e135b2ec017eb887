"""Send requests to OpenCHAMI. The token is read here, so it never passes through Ansible."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import requests

from .common import Refused


def work(request: dict[str, Any]) -> dict[str, Any]:
    with requests.Session() as session:
        session.headers["Content-Type"] = "application/json"
        if request["token_file"]:
            token = Path(request["token_file"]).read_text(encoding="utf-8-sig").strip()
            session.headers["Authorization"] = f"Bearer {token}"
        for each in request["requests"]:
            body = json.dumps(each["body"]) if "body" in each else None
            response = session.request(
                each["method"],
                each["url"],
                data=body,
                verify=request["ca"] or True,
                timeout=60,
                allow_redirects=False,
            )
            if response.status_code not in (200, 201, 204):
                path = response.request.path_url
                raise Refused(f"{each['method']} {path} gave {response.status_code}: {response.text[:300]}")
    return {}
