"""The release policy, and its judgement of each component's licence."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

from license_expression import ExpressionError, LicenseSymbol, LicenseWithExceptionSymbol, Licensing

from ...core import documents
from ...core.documents import Model
from ...core.findings import raise_on_errors
from ...evidence.statements.components import NO_LICENCE, Component, Entitlement, LicencePolicy, plain_purl
from ...evidence.statements.vulnerabilities import Threshold
from ..debian.copyright import is_spdx

_SYNTAX = Licensing()


class Policy(Model):
    format: Literal[1]
    threshold: Threshold
    licences: LicencePolicy


def load(path: Path | None) -> Policy:
    document = documents.read_yaml(path or Path(__file__).with_name("policy.yml"))
    policy = document.parse(Policy)
    fix = "Write an SPDX expression, such as `MIT OR Apache-2.0`."
    raise_on_errors(
        document.finding(("licences", "declare", purl), f"{text!r} is not a licence expression.", fix)
        for purl, text in policy.licences.declare.items()
        if _parse(text) is None
    )
    raise_on_errors(
        document.finding(
            ("licences", key, index), f"{name!r} is not one licence.", "Put commas between names."
        )
        for key in ("allow", "deny")
        for index, name in enumerate(getattr(policy.licences, key))
        if re.search(r"[\s,]", name)
    )
    return policy


def declared(component: Component, policy: LicencePolicy) -> str | None:
    names = (plain_purl(component.purl), plain_purl(component.purl).rpartition("@")[0])
    matching = (text for key, text in policy.declare.items() if any(fnmatchcase(name, key) for name in names))
    return next(matching, None)


def judge(components: list[Component], policy: LicencePolicy) -> Entitlement:
    unknown, refused = {}, {}
    for each in components:
        if (parsed := _parse(each.licence)) is None:
            parsed = _parse(NO_LICENCE)
        names = sorted({_name(symbol) for symbol in parsed.symbols})
        if unlisted := [name for name in names if not is_spdx(name)]:
            unknown[each.purl] = [name for name in unlisted if name != NO_LICENCE]
        faults = {name: _fault(name, policy, vouched=each.origin in policy.vouched_by) for name in names}
        if not _can_be_met(parsed, faults):
            refused[each.purl] = "; ".join(filter(None, faults.values()))
    licences = {each.purl: each.licence for each in components}
    return Entitlement(policy=policy, licences=licences, unknown=unknown, refused=refused)


def _fault(name: str, policy: LicencePolicy, *, vouched: bool) -> str | None:
    if any(fnmatchcase(name.lower(), pattern.lower()) for pattern in policy.deny):
        return f"{name} is denied"
    if name == NO_LICENCE:
        return None if vouched else "it states no licence"
    if not is_spdx(name):  # no pattern may vouch for a name that nobody has defined
        return None if vouched or name in policy.allow else f"{name} is unknown"
    return None if any(fnmatchcase(name, pattern) for pattern in policy.allow) else f"{name} is not allowed"


def _can_be_met(node: Any, faults: dict[str, str | None]) -> bool:
    if isinstance(node, LicenseSymbol | LicenseWithExceptionSymbol):
        return faults[_name(node)] is None
    met = [_can_be_met(each, faults) for each in node.args]
    return any(met) if isinstance(node, _SYNTAX.OR) else all(met)


def _name(symbol: Any) -> str:
    return str(getattr(symbol, "license_symbol", symbol).key)


def _parse(text: str) -> Any:
    try:
        return _SYNTAX.parse(text, simple=True)
    except (ExpressionError, IndexError, AssertionError):  # the parser lets these two escape
        return None
