"""SLSA provenance: what went into a candidate, and what came out."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from . import bundle, layout
from .keys import Signer

PREDICATE_TYPE = "https://slsa.dev/provenance/v1"
BUILD_TYPE = "urn:omnia-guest:build:v1"


@dataclass(frozen=True)
class Input:
    name: str  # a package URL where there is one; never a download address
    digest: dict[str, str]  # by algorithm: sha256, gitCommit
    annotations: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Build:
    version: str
    build_id: str
    profile: str
    kubernetes_version: str
    started: datetime
    inputs: list[Input]  # source commit, elements, profile, each package
    tools: dict[str, str]  # version by name
    parameters: dict[str, Any] = field(default_factory=dict)  # further build settings


def write(candidate: Path, build: Build, signer: Signer) -> None:
    """Sign for every file that the candidate holds now."""
    predicate = {
        "buildDefinition": {
            "buildType": BUILD_TYPE,
            "externalParameters": {
                **build.parameters,
                "version": build.version,
                "profile": build.profile,
                "kubernetesVersion": build.kubernetes_version,
            },
            "internalParameters": {"buildId": build.build_id, "developmentKey": signer.development},
            "resolvedDependencies": [
                {key: value for key, value in vars(each).items() if value} for each in build.inputs
            ],
        },
        "runDetails": {
            "builder": {"id": "urn:omnia-guest:omnia-release", "version": build.tools},
            "metadata": {"startedOn": _stamp(build.started), "finishedOn": _stamp(datetime.now(UTC))},
        },
    }
    statement = bundle.Statement(PREDICATE_TYPE, layout.digests(candidate), predicate)
    bundle.write(candidate / layout.PROVENANCE, statement, signer)


def _stamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
