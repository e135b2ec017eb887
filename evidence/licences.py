"""The entitlement statement: each component's licence, and what the redistribution policy made of it."""

from typing import Literal

from pydantic import Field

from ..core.documents import Model
from .components import Origin

PREDICATE_TYPE = "urn:omnia-guest:licences:v1"


class LicencePolicy(Model):
    allow: list[str]  # SPDX identifiers
    deny: list[str] = Field(default_factory=list)
    # These suppliers vouch that what they ship may be redistributed, so an unknown licence of theirs passes.
    vouched_by: list[Origin] = Field(default_factory=list)
    declare: dict[str, str] = Field(default_factory=dict)  # an SPDX expression by package URL


class Entitlement(Model):
    format: Literal[1] = 1
    policy: LicencePolicy
    licences: dict[str, str]  # an SPDX expression by package URL
    unknown: dict[str, list[str]]  # by package URL: the names that SPDX lacks; empty if none was stated
    refused: dict[str, str]  # the reason, by package URL

    @property
    def passed(self) -> bool:
        return bool(self.licences) and not self.refused
