"""Bootstrap tokens: short-lived, never on a command line, and removed after use."""

import base64
import secrets
import string
from datetime import UTC, datetime, timedelta
from functools import partial

from ...core.secrets import register
from ..guests.guest import Guest
from ..guests.kube import Object
from ..guests.run import Run
from .render.kubeadm import TOKEN_NOTE

SECRETS = "/api/v1/namespaces/kube-system/secrets"


def new_token() -> str:
    letters = "".join(secrets.choice(string.ascii_lowercase + string.digits) for _ in range(22))
    return f"{letters[:6]}.{register(letters[6:])}"


async def publish(pilot: Guest, token: str, seconds: float, note: str = TOKEN_NOTE) -> None:
    name, _, secret = token.partition(".")
    end = datetime.now(UTC) + timedelta(seconds=seconds + pilot.readings.clock_offset)
    body = {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "bootstrap.kubernetes.io/token",
        "metadata": {"name": f"bootstrap-token-{name}", "namespace": "kube-system"},
        "stringData": {
            "description": note,
            "token-id": name,
            "token-secret": secret,
            "expiration": f"{end:%Y-%m-%dT%H:%M:%SZ}",
            "usage-bootstrap-authentication": "true",
            "usage-bootstrap-signing": "true",
            "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
        },
    }
    await pilot.api.apply(f"{SECRETS}/bootstrap-token-{name}", body)


async def invite(run: Run, pilot: Guest, token: str) -> None:
    """Publish a token for our own joins, and wait until it works."""

    async def published() -> bool:
        await publish(pilot, token, run.pace.start * 4)
        return True

    await run.until(pilot, "the join token to be taken", published)
    await run.until(pilot, "the join token to be signed", partial(usable, pilot, token))


async def usable(pilot: Guest, token: str) -> bool:
    """Discovery works once the controller manager has signed cluster-info with the token."""
    info = await pilot.api.get("/api/v1/namespaces/kube-public/configmaps/cluster-info")
    return f"jws-kubeconfig-{token.partition('.')[0]}" in info.get("data", {})


async def ours(pilot: Guest) -> list[str]:
    """The API paths of the tokens that `configure` made. Those for workers are not among them."""
    found = await pilot.api.items(f"{SECRETS}?fieldSelector=type%3Dbootstrap.kubernetes.io/token")
    return [f"{SECRETS}/{each['metadata']['name']}" for each in found if _note(each) == TOKEN_NOTE.encode()]


def _note(secret: Object) -> bytes:
    return base64.b64decode(secret.get("data", {}).get("description", ""))
