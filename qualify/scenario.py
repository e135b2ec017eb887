"""A scenario is a declaration: these guests, then these checks in this order."""

from typing import Annotated

from pydantic import Field

from ..core.documents import Model
from ..profiles.catalog import DEFAULT_PROFILE
from .hardware import Hardware


class Scenario(Model):
    name: str
    summary: str
    guests: Annotated[list[Hardware], Field(min_length=1)]
    checks: Annotated[list[str], Field(min_length=1)]  # names from `checks.CHECKS`
    criteria: list[str] = Field(default_factory=list)  # the acceptance criteria that it shows
    profile: str = DEFAULT_PROFILE

    @property
    def covers(self) -> list[Hardware]:
        """The hardware that a pass shows to work: the product accepted it, and saw it as declared."""
        accepted = {"validate", "configure"} & set(self.checks)
        return self.guests if accepted and "hardware-as-declared" in self.checks else []
