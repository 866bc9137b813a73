"""One training with given data and settings: its folder, and its run in MLflow."""

import hashlib
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dossel.config.chips import ChipPipeline
from dossel.config.loading import write_pipeline
from dossel.config.schema import Pipeline
from dossel.cube.store.folders import DiskFolder
from dossel.fingerprints import fingerprint
from dossel.inference.results import MAP_FOLDERS
from dossel.progress import Progress
from dossel.report.drawing import Picture
from dossel.sampling.chip_plan import ChipPlan
from dossel.sampling.plan import Plan
from dossel.tracking.names import flat_metrics
from dossel.tracking.run import TrackedRun
from dossel.training.checkpoint import Checkpoint, Epoch, kept_epoch
from dossel.training.loop import Recipe
from dossel.training.task import Task
from dossel.workflows.compute import Workers
from dossel.workflows.fitting import FIRST_WEIGHTS, fit
from dossel.workflows.workspace import Workspace


@dataclass(frozen=True)
class Attempt:
    pipeline: Pipeline | ChipPipeline
    workspace: Workspace
    workers: Workers
    data: str
    folder: Path
    tracked: TrackedRun

    @property
    def facts(self) -> dict[str, str]:
        return {
            "Ran on": str(self.workers),
            "Data fingerprint": self.data,
            "MLflow run": self.tracked.run_id,
        }

    def train(
        self, recipe: Recipe, task: Task, plan: Plan | ChipPlan, progress: Progress
    ) -> Checkpoint:
        score = "val_" + re.sub(r"\W", "_", task.score_name.lower())

        used = {
            "optimiser": recipe.optimiser,
            "lr": recipe.lr,
            "window": plan.window,
            "steps": plan.steps,
        }
        self.tracked.log_settings({"used": used}, {})

        def log(epoch: Epoch) -> None:
            curves = {"loss": epoch.loss, "val_loss": epoch.val_loss, score: epoch.val_score}
            self.tracked.log_epoch(
                epoch.number, curves | {"lr": epoch.lr, "seconds": epoch.seconds}
            )

        return fit(recipe, task, plan, self.folder / "checkpoint.pt", self.workers, progress, log)

    def log_results(self, metrics: Mapping[str, Any], pictures: Mapping[str, Picture]) -> None:
        """All that is staged but the maps, which can be very large."""
        self.tracked.log_metrics(flat_metrics(metrics))
        folder, rasters = self.folder / "artifacts", shutil.ignore_patterns(*MAP_FOLDERS)
        shutil.copytree(self.workspace.staged, folder, ignore=rasters, dirs_exist_ok=True)
        write_pipeline(self.pipeline, folder / "pipeline.yaml")
        (folder / "figures").mkdir(exist_ok=True)
        for name, picture in pictures.items():
            file = f"{name.replace('/', '-')}.{picture.kind}"
            (folder / "figures" / file).write_bytes(picture.content)
        self.tracked.log_folder(folder)


@contextmanager
def open_attempt(
    pipeline: Pipeline | ChipPipeline,
    workspace: Workspace,
    workers: Workers,
    data: str,
    first: bytes | None,
) -> Iterator[Attempt]:
    """One that was cut short is taken up again. `first` are the first weights, as safetensors."""
    settings = pipeline.model_dump(mode="json", exclude={"compute"})
    begun = first and hashlib.sha256(first).hexdigest()
    folder = workspace.private / "training" / fingerprint([data, settings, begun])
    if first:
        DiskFolder(folder).write(FIRST_WEIGHTS, first)
    with TrackedRun(pipeline.name, workspace.out / "mlflow", folder / "mlflow-run") as tracked:
        tags = {"workers": str(workers), "mlflow.note.content": pipeline.description or ""}
        tracked.log_settings({**settings, "data_fingerprint": data}, tags)
        yield Attempt(pipeline, workspace, workers, data, folder, tracked)
    shutil.rmtree(folder)


def training_fact(recipe: Recipe, history: list[Epoch], samples: str) -> dict[str, str]:
    if not history:
        return {}
    return {
        "Training": f"{len(history)} epochs of {recipe.steps} steps, each of {recipe.batch} "
        f"{samples}; {recipe.optimiser} at {recipe.lr}, {recipe.schedule.name}; "
        f"seed {recipe.seed}. The weights are those of epoch {kept_epoch(history).number}."
    }
