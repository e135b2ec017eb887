"""Give MetalLB the site's pool, as Omnia's first node does."""

from collections.abc import Sequence
from pathlib import Path

from ...core.documents import dump_yaml
from ..images.manifests import Addon, Setting
from ..images.yaml_nodes import text_at

KEY = "omnia.pool"
_API, _POOL = "metallb.io/v1beta1", "first-pool"


def obstacle(addons: Sequence[Addon]) -> tuple[str, str] | None:
    """Why these add-ons take no pool from the site, and the way out."""
    if own := _holding(addons, "IPAddressPool"):
        return f"{own.path.name} brings its own IPAddressPool", "Keep one of the two."
    if not _defining(addons):
        return "MetalLB is not among the add-ons", "List it in addons.manifests, or remove the key."
    return None


def pool(addons: Sequence[Addon], addresses: str) -> Addon:
    namespace = _namespace(addons)
    objects = [("IPAddressPool", _POOL, {"addresses": [addresses]})]
    if not _holding(addons, "L2Advertisement", "BGPAdvertisement"):
        objects.append(("L2Advertisement", "default", {"ipAddressPools": [_POOL]}))
    text = "---\n".join(
        dump_yaml(
            {
                "apiVersion": _API,
                "kind": kind,
                "metadata": {"name": name, "namespace": namespace},
                "spec": spec,
            }
        )
        for kind, name, spec in objects
    )
    path = f"/apis/{_API}/namespaces/{namespace}/ipaddresspools/{_POOL}"
    setting = Setting(KEY, addresses, path, lambda item: ", ".join(item.get("spec", {}).get("addresses", [])))
    return Addon(Path(KEY), text, (), settings=(setting,))


def _holding(addons: Sequence[Addon], *kinds: str) -> Addon | None:
    for addon in addons:
        for each in addon.objects:
            if text_at(each, "kind") in kinds and text_at(each, "apiVersion").startswith("metallb.io/"):
                return addon
    return None


def _defining(addons: Sequence[Addon]) -> list[Addon]:
    return [
        addon
        for addon in addons
        if any(text_at(each, "metadata", "name") == "ipaddresspools.metallb.io" for each in addon.objects)
    ]


def _namespace(addons: Sequence[Addon]) -> str:
    """MetalLB reads pools only where it runs."""
    workloads = [each for addon in addons for each in addon.workloads]
    named = [each for each in workloads if any("metallb" in image.name for image in each.images)]
    beside = [each for addon in _defining(addons) for each in addon.workloads]
    return next((each.namespace for each in named + beside), "metallb-system")
