"""Keep secrets out of all text that leaves the process: output, events, logs and bundles."""

import re

MASK = "[redacted]"
_known: set[str] = set()
_SHAPES = [
    re.compile(r"()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)", re.DOTALL),
    re.compile(r"()(?<![\w.-])[a-z0-9]{6}\.[a-z0-9]{16}(?![\w.-]\w|\w)"),  # a kubeadm bootstrap token
    re.compile(r"()\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+"),  # a JSON web token
    re.compile(r"(client-key-data:\s*|--certificate-key[= ]|certificateKey:\s*|PVEAPIToken=)\S+"),
    re.compile(r"(://[^/\s:@]+:)[^/\s@]+(?=@)"),  # a password in a URL
]


def register(secret: str) -> str:
    """Mask this value from now on, and return it."""
    # Masking a very short value would garble ordinary words.
    if len(secret) >= 6:
        _known.add(secret)
    return secret


def redact(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, MASK)
    for shape in _SHAPES:
        if shape.search(text):  # far quicker than a `sub` that finds nothing
            text = shape.sub(rf"\g<1>{MASK}", text)
    return text


def redact_all(value: object) -> object:
    """Redact each string of a JSON-like value."""
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        return {key: redact_all(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_all(item) for item in value]
    return value
