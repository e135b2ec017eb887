"""`addons` in site.yml."""

from typing import Annotated

from pydantic import Field

from ...core.documents import Model
from ..values import OneOrMore, SitePath
from .kinds import applied


class Addons(Model):
    """Applied in this order."""

    network: Annotated[
        OneOrMore[SitePath], applied("the pod network: required with `cni: external`, and refused without")
    ] = Field(default_factory=list)
    manifests: Annotated[OneOrMore[SitePath], applied("further add-ons, applied after those")] = Field(
        default_factory=list
    )
