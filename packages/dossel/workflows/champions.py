"""Shows a model's versions, changes its champion, and sends records that MLflow has missed."""

from dataclasses import dataclass

from dossel.config.loading import PipelineSource, load_pipeline
from dossel.cube.store.folders import Place, open_folder
from dossel.errors import InputError
from dossel.progress import Progress
from dossel.tracking.outbox import waiting_stores
from dossel.tracking.registry import Registry, Version, registry_faults
from dossel.tracking.store import server_uri
from dossel.workflows.common.attempt import open_outbox
from dossel.workflows.common.model_sources import existing_store
from dossel.workflows.common.workspace import home_of, open_workspace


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


def flush(out: Place, *, progress: bool = True) -> None:
    """Send the records that stayed in `out` because the tracking server was away."""
    with open_workspace(open_folder(out)) as workspace:
        if server_uri():
            with open_outbox(workspace, Progress(show=progress)) as outbox:
                outbox.require_delivery("The records are still kept. ")
        for address in waiting_stores(workspace.outboxes):
            raise InputError(f"{out} has records for {address}. Set MLFLOW_TRACKING_URI to that.")
