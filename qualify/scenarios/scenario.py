"""A scenario is a declaration: these guests, then these checks in this order."""

from typing import Annotated

from pydantic import Field

from ...core.documents import Model
from ...inventory.values import Words
from ...profiles.catalog import DEFAULT_PROFILE, FIRST_GROUP
from .hardware import Hardware

ADMIN_CONF = "/etc/kubernetes/admin.conf"


class OwnCheck(Model):
    """A check of a user's own."""

    run: str | None = None  # for bash, as root
    guests: Words[str] = Field(default_factory=list)  # where; left out, in each
    pytest: str | None = None  # a file or folder of the suite
    seconds: Annotated[int, Field(ge=1, le=3600)] = 300

    @property
    def script(self) -> str:
        """In braces, so that a command which reads its input cannot swallow the rest."""
        return f"export KUBECONFIG={ADMIN_CONF}\n{{\n{self.run}\n}} </dev/null 2>&1\n"

    @property
    def is_code(self) -> bool:
        return bool((self.run and self.run.strip()) or self.pytest)


class Scenario(Model):
    name: str
    summary: str
    guests: Annotated[list[Hardware], Field(min_length=1)]
    checks: Annotated[list[str], Field(min_length=1)]  # names from `checks.CHECKS`, or from `own`
    own: dict[str, OwnCheck] = Field(default_factory=dict)
    criteria: list[str] = Field(default_factory=list)  # those that it shows beyond `checks.CRITERIA`
    profile: str = DEFAULT_PROFILE
    group: str = FIRST_GROUP  # that it qualifies
    control_plane: int = 0  # with another group: so many of the guests, the first, are what its nodes join
    look_alike: str | None = None  # the platform whose hardware it imitates
    wrong: list[str] = Field(default_factory=list)  # the profile's fields that its guests break on purpose
    # For guests that nobody can log in to:
    last_words: str = ""  # a pattern for the console, which shows that they got as far as they ever will
    hint: str = ""  # what the product's advice must mention

    @property
    def groups(self) -> list[str]:
        """Each guest's."""
        return [FIRST_GROUP] * self.control_plane + [self.group] * (len(self.guests) - self.control_plane)

    @property
    def covers(self) -> list[Hardware]:
        """The hardware that a pass shows to work: the product accepted it, and saw it as declared."""
        accepted = {"validate", "configure"} & set(self.checks)
        shown = accepted and "hardware-as-declared" in self.checks and not self.look_alike
        return self.guests[self.control_plane :] if shown else []
