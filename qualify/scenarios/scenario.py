"""A scenario is a declaration: these guests, then these checks in this order."""

from typing import Annotated

from pydantic import Field

from ...core.documents import Model
from ...profiles.catalog import DEFAULT_PROFILE
from .hardware import Hardware


class Scenario(Model):
    name: str
    summary: str
    guests: Annotated[list[Hardware], Field(min_length=1)]
    checks: Annotated[list[str], Field(min_length=1)]  # names from `checks.CHECKS`
    criteria: list[str] = Field(default_factory=list)  # those that it shows beyond `checks.CRITERIA`
    profile: str = DEFAULT_PROFILE
    look_alike: str | None = None  # the platform whose hardware it imitates
    wrong: list[str] = Field(default_factory=list)  # the profile's fields that its guests break on purpose
    # For guests that nobody can log in to:
    last_words: str = ""  # a pattern for the console, which shows that they got as far as they ever will
    hint: str = ""  # what the product's advice must mention

    @property
    def covers(self) -> list[Hardware]:
        """The hardware that a pass shows to work: the product accepted it, and saw it as declared."""
        accepted = {"validate", "configure"} & set(self.checks)
        shown = accepted and "hardware-as-declared" in self.checks and not self.look_alike
        return self.guests if shown else []
