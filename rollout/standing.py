"""Read where a site's rollout stands, without taking its lock."""

from . import status
from .drivers.site import reach
from .settings import Settings
from .status import Summary
from .store import Store


def look(settings: Settings, *, local: bool = False) -> Summary:
    with reach(settings) as site:
        store = Store(settings.state, [] if local else site.replicas())
        running = store.in_use()  # first: a run that ends in between then shows as ended, not as killed
        if not (found := store.read()):
            return {"rollout": None, "phase": "none", "oim": None, "compute": None}
        return status.summary(found.rollout, running=running)
