"""The main job: from files to a trained model, maps, scores and a report."""

from collections.abc import Mapping
from typing import Any

from dossel.config.chips import ChipPipeline
from dossel.config.loading import PipelineSource
from dossel.cube.store.folders import Place
from dossel.errors import InputError
from dossel.progress import Progress
from dossel.workflows.chip_models.stages import examine_chips
from dossel.workflows.common.attempt import open_attempt, open_outbox, version_tags
from dossel.workflows.common.cluster_checks import check_tracking
from dossel.workflows.common.compute import hire_workers, with_workers
from dossel.workflows.common.idle import load_for_run, refuse_idle_keys
from dossel.workflows.common.results import Results
from dossel.workflows.common.stages import AnyPipeline, Examined, Setting
from dossel.workflows.common.workspace import home_of, open_workspace
from dossel.workflows.site_models.pretrain import examine_for_pretraining
from dossel.workflows.site_models.stages import examine_sites


def run(
    pipeline: PipelineSource,
    out: Place | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
) -> Results:
    """Build cubes or chips, train, predict the test data, score, report, and log to MLflow.

    Results go to `out`, by default `runs/<name>`, which may be on S3. If an earlier call with the
    same data and settings was cut short, training carries on from its last epoch. Raises
    `InputError` for a fault in the input, and earlier results are then as they were.
    """
    pipeline = load_for_run(pipeline, with_workers(overrides, workers), progress=progress)
    home, shown = home_of(pipeline.name, out), Progress(show=progress)
    with hire_workers(pipeline.compute, address, home, most=pipeline.train.batch) as hired:
        check_tracking(hired.joined)
        setting = Setting(home, hired, shown)
        examined = examine(pipeline, setting)
        with open_workspace(home) as workspace, open_outbox(workspace, shown) as outbox:
            prepared = examined.prepare(workspace)
            with open_attempt(prepared, examined.data, workspace, setting, outbox) as attempt:
                found = attempt.carry_out()
                attempt.log_results(found)
                prepared.keep(workspace)
                workspace.publish("maps")
                if pipeline.task != "pretraining":
                    attempt.tracked.register(version_tags(pipeline, examined.data), crown=True)
    return Results.of(home, found, tracked=attempt.tracked)


def examine(pipeline: AnyPipeline, setting: Setting) -> Examined:
    refuse_idle_keys(pipeline)
    if isinstance(pipeline, ChipPipeline):
        return examine_chips(pipeline, setting)
    if pipeline.task == "pretraining":
        return examine_for_pretraining(pipeline, setting)
    if pipeline.task != "segmentation":
        raise InputError(
            f"task is {pipeline.task}, which trains on data.table, not on data.sites. "
            "`dossel chips` cuts sites into a table of chips."
        )
    return examine_sites(pipeline, setting)
