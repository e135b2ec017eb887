"""`addons` in site.yml."""

import re
from typing import Annotated

from pydantic import AfterValidator, Discriminator, Field, Tag

from ...core.documents import Model
from ..values import OneOrMore, SitePath
from .kinds import applied

_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"


def release_name(text: str) -> str:
    if len(text) > 53 or not re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", text):
        raise ValueError("a release's name has up to 53 small letters, digits, inner hyphens and dots")
    return text


def _namespace(text: str) -> str:
    if len(text) > 63 or not re.fullmatch(_LABEL, text):
        raise ValueError("a namespace has up to 63 small letters, digits and inner hyphens")
    return text


class Chart(Model):
    """A Helm release. Of several values files, the last wins."""

    chart: SitePath
    values: OneOrMore[SitePath] = Field(default_factory=list)
    name: Annotated[str, AfterValidator(release_name)] | None = None  # left out: the chart's own
    namespace: Annotated[str, AfterValidator(_namespace)] = "default"


def _form(entry: object) -> str:
    return "[chart]" if isinstance(entry, dict | Chart) else "[path]"


# A tag in brackets stays out of the key that an error names.
Entry = Annotated[Annotated[SitePath, Tag("[path]")] | Annotated[Chart, Tag("[chart]")], Discriminator(_form)]


class Addons(Model):
    """Applied in this order."""

    network: Annotated[
        OneOrMore[Entry], applied("the pod network: required with `cni: external`, and refused without")
    ] = Field(default_factory=list)
    manifests: Annotated[
        OneOrMore[Entry],
        applied("further add-ons. In both, each is a path or `{chart, values, name, namespace}`"),
    ] = Field(default_factory=list)
    omnia_defaults: Annotated[
        bool | None,
        applied(
            "give Calico its address detection and MetalLB its pool, as Omnia does",
            "true, unless a version without this key applied the add-ons",
        ),
    ] = None
