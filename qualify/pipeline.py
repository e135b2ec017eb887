"""The whole way from source to release: build, qualify, publish."""

import shutil
from dataclasses import replace
from pathlib import Path

from ..builder import candidate as builder
from ..builder.settings import BuildSettings
from ..core import events, files, logs
from ..core.findings import raise_on_errors
from ..evidence import layout, publish
from ..evidence.keys import Signer
from ..evidence.trust import Trust
from ..evidence.verify import Verified
from . import doctor
from .run import qualify


def release(settings: BuildSettings, dist: Path, *, suite: str, signer: Signer) -> Verified:
    """Make a development release. Until its last step, nothing shows in `dist` but a hidden folder."""
    settings = replace(settings, version=publish.development_version(settings.version))
    layout.release_name(settings.version)
    trust = Trust.of_key(signer.public)
    with events.step("check the host"):
        raise_on_errors(doctor.judge(doctor.gather(dist)))
    with files.scratch(dist) as work:
        candidate = work / "candidate"
        with events.step("build"):
            builder.build(settings, candidate, signer)
        try:
            with events.step("qualify"):
                qualify(candidate, suite=suite, signer=signer, trust=trust, workdir=logs.folder())
        except BaseException:
            _keep_records(candidate)
            raise
        with events.step("publish"):
            return publish.publish(candidate, dist, signer, trust)


def _keep_records(candidate: Path) -> None:
    if (records := candidate / layout.RECORDS).is_dir():
        shutil.copytree(records, logs.folder() / layout.RECORDS, dirs_exist_ok=True)
