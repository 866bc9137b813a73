"""Searches a pipeline's settings, on Ray Tune and by validation data alone."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from dossel.config import defaults
from dossel.config.loading import PipelineSource, Settings, read_yaml, write_runnable
from dossel.cube.store.folders import Place
from dossel.errors import InputError
from dossel.fingerprints import fingerprint
from dossel.progress import Progress
from dossel.report.drawing import Picture
from dossel.report.tuning import write_tuning_report
from dossel.tables import append_rows
from dossel.tracking.run import tracked_run
from dossel.tuning.searchers import Searcher, check_search
from dossel.tuning.space import Space
from dossel.tuning.trials import Trial, best_trial, load_trials
from dossel.workflows.common.attempt import log_staged, open_outbox, settings_of
from dossel.workflows.common.cluster_checks import check_tracking, is_job_folder
from dossel.workflows.common.compute import hire_workers, with_workers
from dossel.workflows.common.idle import load_for_run
from dossel.workflows.common.stages import AnyPipeline, Setting, score_name
from dossel.workflows.common.workspace import Workspace, home_of, open_workspace
from dossel.workflows.run import examine
from dossel.workflows.tune.checks import check_space
from dossel.workflows.tune.director import Director
from dossel.workflows.tune.seating import seated
from dossel.workflows.tune.settings import meaning

REPORT = "sweep.html"
MOST_TRIALS = 10_000


@dataclass(frozen=True)
class Tuned:
    """Places are paths, or text where they are on S3."""

    out: Path | str
    best_pipeline: Path | str
    report: Path | str
    best: Trial
    score_name: str
    trials: list[Trial] = field(repr=False)
    mlflow_run_id: str
    mlflow_view: str


def tune(
    pipeline: PipelineSource,
    space: Settings,
    out: Place | None = None,
    *,
    trials: int | None = None,
    search: str = "tpe",
    parallel: int | None = None,
    stop_early: bool = True,
    seed: int = 0,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
) -> Tuned:
    """Write trials.csv, best.yaml and sweep.html to `out`, by default `runs/<name>-sweep`.

    `space` is a file or a mapping in NNI's format. `parallel` trials run at once, each on
    `workers`. The same call again carries on, and with more `trials` it extends the sweep.
    """
    pipeline = load_for_run(pipeline, with_workers(overrides, workers), progress=progress)
    origin = "The search space" if isinstance(space, Mapping) else os.fspath(space)
    content = space if isinstance(space, Mapping) else read_yaml(Path(space), "search space")
    searched = Space.of(content, type(pipeline), origin)
    check_search(search := search.lower(), searched, origin)
    for option, count in ("--trials", trials), ("--parallel", parallel):
        if count is not None and not 1 <= count <= MOST_TRIALS:
            raise InputError(f"{option} is {count}. Give 1 to {MOST_TRIALS:,}.")
    check_space(searched, pipeline, origin)
    points = len(searched.grid() or ()) or MOST_TRIALS
    count = min(trials or (points if search == "grid" else defaults.TRIALS), points)

    home, shown = home_of(f"{pipeline.name}-sweep", out), Progress(show=progress)
    with hire_workers(pipeline.compute, address, home, most=1) as hired:
        check_tracking(hired.joined)
        setting = Setting(home, hired, shown, comparing=True)
        data = examine(pipeline, setting).data
        how = {"search": search, "stop_early": stop_early, "seed": seed}
        with open_workspace(home) as workspace, open_outbox(workspace, shown) as outbox:
            key = fingerprint([data, settings_of(pipeline), searched, how])
            folder = workspace.private / "sweeps" / key
            earlier = load_trials(folder / "trials")
            with tracked_run(outbox, pipeline.name, folder, f"{search} sweep") as tracked:
                tracked.log_settings({"sweep": how, "data_fingerprint": data}, {})
                searcher = Searcher(
                    search,
                    searched,
                    seed % 2**31,
                    list(earlier.values()),
                    partial(meaning, pipeline),
                )
                director = Director(
                    pipeline,
                    searched,
                    searcher,
                    count,
                    earlier,
                    folder,
                    workspace,
                    setting,
                    tracked,
                )
                _conduct(director, parallel, stop_early)
                done = list(director.trials.values())
                if (best := best_trial(done)) is None:
                    folder.clear()  # so that they are tried again once the cause is mended
                    fault = next(
                        (trial.fault for trial in done if trial.fault), "No score is defined."
                    )
                    raise InputError(f"No trial came to a score. The first says: {fault}")
                facts = {"Search": f"{search}, seed {seed}" + ", with ASHA" * stop_early}
                facts |= {"Data fingerprint": data, "MLflow run": tracked.run_id}
                pictures = _write_results(workspace, pipeline, done, best, facts)
                tracked.log_metrics(
                    [("best_score", best.score), ("best_trial", best.number)], len(done)
                )
                log_staged(tracked, workspace, pipeline, pictures)
                director.keep()
                if not workspace.holds_run:
                    shutil.copy(workspace.staged / REPORT, workspace.staged / "report.html")
                workspace.publish_in(home)
    places = home.location, (home / "best.yaml").location, (home / REPORT).location
    return Tuned(*places, best, score_name(pipeline), done, tracked.run_id, tracked.how_to_view)


def _conduct(director: Director, parallel: int | None, stop_early: bool) -> None:
    director.begin()
    if not director.has_work:
        return
    setting = director.setting
    with seated(setting.workers, parallel, director.left, setting.progress) as (
        cluster,
        seats,
        team,
    ):
        from dossel.distributed.tune import run_trials

        with director.directing(team):
            while director.has_work:
                run_trials(director, cluster, seats, director.curves if stop_early else None)


def _write_results(
    workspace: Workspace,
    pipeline: AnyPipeline,
    trials: list[Trial],
    best: Trial,
    facts: Mapping[str, str],
) -> dict[str, Picture]:
    rows = pd.DataFrame(
        {"trial": trial.number, "status": trial.status, "score": trial.score}
        | {"epochs": len(trial.curve), "seconds": round(trial.seconds, 1)}
        for trial in trials
    )
    settings = pd.DataFrame([trial.settings for trial in trials])
    faults = [trial.fault for trial in trials]
    append_rows(workspace.staged / "trials.csv", rows.join(settings).assign(fault=faults))
    root = None if is_job_folder(pipeline.folder) else pipeline.folder.resolve()
    write_runnable(load_for_run(pipeline, best.settings), workspace.staged / "best.yaml", root)
    report = workspace.staged / REPORT
    return write_tuning_report(report, pipeline.name, trials, best, score_name(pipeline), facts)
