"""Which images each node has, and giving it those that it lacks."""

from collections.abc import Iterable
from functools import partial

from ...core import files
from ...core.findings import Failure, Finding, Stage
from ..guests import streams
from ..guests.guest import Guest, at_once
from ..guests.run import Run
from . import registry
from .manifests import Addon
from .references import for_workers
from .registry import CTR

# It keeps the kubelet from collecting an image that it may be unable to pull again.
_PIN = "io.cri-containerd.pinned=pinned"


async def present(guest: Guest) -> set[str]:
    """Those on its disk count, as they are loaded before anything runs."""
    listed = await guest.remote.run(*CTR, "images", "list", "--quiet", check=False)
    return {*listed.stdout.split(), *guest.manifest.images.values()}


async def require(run: Run, guests: list[Guest], addons: list[Addon]) -> None:
    """Every node runs the pod network, and none is Ready without it."""
    wanted = [(addon, image) for addon in addons for each in addon.workloads for image in each.images]

    async def missing(guest: Guest) -> dict[str, str]:
        held = await present(guest)
        names = {image.name for _, image in wanted if image.always_pulled or image.name not in held}
        return await registry.why_not_served(run, guest, sorted(names))

    reasons = dict(zip(guests, await at_once(map(missing, guests)), strict=True)) if wanted else {}
    findings = {}
    for addon, image in wanted:
        if lacking := [guest for guest in reasons if image.name in reasons[guest]]:
            state = "is pulled at every start" if image.always_pulled else "is not on the disk"
            mend = "Set imagePullPolicy to IfNotPresent and add" if image.always_pulled else "Add"
            findings[image.name] = Finding(
                Stage.INPUT,
                f"The pod network's image {image.name} {state}, and {reasons[lacking[0]][image.name]}. "
                f"This stops {', '.join(guest.hostname for guest in lacking)}. Nothing was changed.",
                f"{mend} the image at build time (`images` in the build file), or have a registry serve it "
                "and set images.mirror and images.ca in site.yml.",
                field="addons.network",
                found=image.name,
                file=str(addon.path),
                line=image.line,
            )
    if findings:
        raise Failure(*findings.values())


async def provide(run: Run, guest: Guest, names: Iterable[str]) -> None:
    """Give it the images that the cluster's own pods name: one of its own renamed, or a peer's."""
    manifest = guest.manifest
    if not (foreign := set(names) - set(manifest.images.values())):
        return
    renamed = {
        for_workers(manifest, key, run.site.images.repository): own for key, own in manifest.images.items()
    }
    for name in sorted(foreign - await present(guest)):
        if name in renamed:
            await run.change(guest, f"tag its image as {name}", partial(_tag, guest, renamed[name], name))
        elif peer := await _holder(run, name):
            what = f"copy the image {name} from {peer.hostname}"
            await run.change(guest, what, partial(_copy, run, peer, guest, name))
        # Otherwise it came from a registry, where the kubelet finds it too.


async def _holder(run: Run, name: str) -> Guest | None:
    for peer in run.cluster_guests:
        if peer.joined and name in await present(peer):
            return peer
    return None


async def _tag(guest: Guest, own: str, name: str) -> None:
    await guest.remote.run(*CTR, "images", "tag", "--force", own, name)
    await guest.remote.run(*CTR, "images", "label", name, _PIN)


async def _copy(run: Run, peer: Guest, guest: Guest, name: str) -> None:
    with files.scratch(run.site.state) as folder, (folder / "image.tar").open("w+b") as archive:
        await streams.download(peer, (*CTR, "images", "export", "-", name), archive)
        archive.seek(0)
        await streams.upload(guest, (*CTR, "images", "import", "-"), archive)
    await guest.remote.run(*CTR, "images", "label", name, _PIN)
