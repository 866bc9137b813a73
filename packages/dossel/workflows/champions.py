"""Shows a model's versions, and changes its champion."""

from dataclasses import dataclass

from dossel.config.loading import PipelineSource, load_pipeline
from dossel.cube.store.folders import Place
from dossel.errors import InputError
from dossel.tracking.registry import Registry, Version, registry_faults
from dossel.workflows.common.model_sources import existing_store
from dossel.workflows.common.workspace import home_of


@dataclass(frozen=True)
class Lineage:
    name: str
    champion: int | None
    versions: list[Version]


def champion(
    pipeline: PipelineSource,
    out: Place | None = None,
    *,
    to: int | None = None,
    rollback: bool = False,
) -> Lineage:
    """List the versions of a pipeline's model, after making `to` or the last champion reign."""
    if rollback and to is not None:
        raise InputError(f"Got both --rollback and --to {to}. Give one of them.")
    name = load_pipeline(pipeline).name
    registry = Registry(existing_store(name, home_of(name, out)), name)
    with registry_faults(registry.store):
        if to is not None:
            registry.crown(registry.find(str(to)), "It was chosen by hand.")
        elif rollback:
            reigning = registry.find("champion")
            if "previous" not in reigning.tags:
                raise InputError(
                    f"Version {reigning.number} is the first champion of '{name}', so there is "
                    "none to go back to. Name a version with --to."
                )
            reason = f"Version {reigning.number} was rolled back."
            registry.crown(registry.find(reigning.tags["previous"]), reason, undoing=True)
        now = registry.champion()
        return Lineage(name, now.number if now else None, registry.versions())
