"""One training with given data and settings: its folder, and its run in MLflow."""

import hashlib
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from dossel.config.loading import write_pipeline
from dossel.cube.store.folders import Folder
from dossel.fingerprints import fingerprint
from dossel.inference.arrays import signature
from dossel.inference.results import MAP_FOLDERS
from dossel.models.folder import load_any_card
from dossel.progress import Progress
from dossel.report.drawing import Picture
from dossel.tracking.flavour import add_flavour
from dossel.tracking.names import flat_metrics
from dossel.tracking.outbox import Outbox
from dossel.tracking.run import TrackedRun, tracked_run
from dossel.tracking.store import Store
from dossel.training.checkpoint import Epoch
from dossel.workflows.common.fitting import Trainer
from dossel.workflows.common.stages import AnyPipeline, Conclusion, Prepared, Setting, score_name
from dossel.workflows.common.workspace import Workspace


@dataclass(frozen=True)
class Attempt:
    prepared: Prepared
    data: str
    workspace: Workspace
    setting: Setting
    folder: Folder
    tracked: TrackedRun

    def carry_out(self) -> Conclusion:
        """Train, and stage the results."""
        prepared, workers = self.prepared, self.setting.workers

        def log(epoch: Epoch, again: bool) -> None:
            self.tracked.log_epoch(epoch.number, curves(epoch, prepared.pipeline), again=again)

        trainer = Trainer(self.folder, prepared.first, workers, self.setting.progress, log)
        learnt = prepared.learn(trainer)
        self.tracked.log_settings({"used": learnt.used}, {})
        start = prepared.pipeline.train.start_from
        facts = {
            **({"Started from": start} if start else {}),
            "Ran on": str(workers),
            "Data fingerprint": self.data,
            "MLflow run": self.tracked.run_id,
        }
        mappers = workers if workers.use_gpu else workers.unless_embedded()
        setting = replace(self.setting, workers=mappers)
        return prepared.conclude(learnt, facts, self.workspace, setting)

    def log_results(self, found: Conclusion) -> None:
        self.tracked.log_metrics(flat_metrics(found.metrics))
        log_staged(self.tracked, self.workspace, self.prepared.pipeline, found.pictures)


def open_outbox(workspace: Workspace, progress: Progress) -> Outbox:
    return Outbox(Store(workspace.home), workspace.outboxes, progress)


@contextmanager
def open_attempt(
    prepared: Prepared, data: str, workspace: Workspace, setting: Setting, outbox: Outbox
) -> Iterator[Attempt]:
    """One that was cut short is taken up again."""
    pipeline, first = prepared.pipeline, prepared.first
    settings, begun = settings_of(pipeline), first and hashlib.sha256(first).hexdigest()
    folder = workspace.private / "training" / fingerprint([data, settings, begun, prepared.splits])
    with tracked_run(outbox, pipeline.name, folder) as tracked:
        tags = {"workers": str(setting.workers), "mlflow.note.content": pipeline.description or ""}
        tracked.log_settings({**settings, "data_fingerprint": data}, tags)
        yield Attempt(prepared, data, workspace, setting, folder, tracked)
    folder.clear()


def settings_of(pipeline: AnyPipeline) -> dict[str, Any]:
    """Those that bear on the result."""
    return pipeline.model_dump(mode="json", exclude={"compute", "monitor"})


def version_tags(pipeline: AnyPipeline, data: str) -> dict[str, str]:
    """By these, retraining tells whether anything is new, and whether it can build on a model."""
    settings = settings_of(pipeline) | {"description": None}
    return {"inputs": fingerprint([data, settings]), "model": fingerprint(settings["model"])}


def curves(epoch: Epoch, pipeline: AnyPipeline) -> dict[str, float | None]:
    return {
        "loss": epoch.loss,
        "val_loss": epoch.val_loss,
        f"val_{score_name(pipeline)}": epoch.val_score,
        "lr": epoch.lr,
        "seconds": epoch.seconds,
    }


def log_staged(
    tracked: TrackedRun,
    workspace: Workspace,
    pipeline: AnyPipeline,
    pictures: Mapping[str, Picture],
) -> None:
    """All but the maps, which can be very large."""
    with tracked.files() as folder:
        rasters = shutil.ignore_patterns(*MAP_FOLDERS)
        shutil.copytree(workspace.staged, folder, ignore=rasters, dirs_exist_ok=True)
        write_pipeline(pipeline, folder / "pipeline.yaml")
        (folder / "figures").mkdir()
        for name, picture in pictures.items():
            file = f"{name.replace('/', '-')}.{picture.kind}"
            (folder / "figures" / file).write_bytes(picture.content)
        if (model := folder / "model").exists():
            add_flavour(model, *signature(load_any_card(model)))
