"""Trains on new data from the champion, and promotes the result only where it is better."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from dossel.config import defaults
from dossel.config.loading import PipelineSource, load_pipeline
from dossel.cube.store.folders import Place
from dossel.errors import BusyError, InputError
from dossel.evaluation.promotion import Verdict
from dossel.models.folder import load_splits
from dossel.progress import Progress
from dossel.report.promotion import write_decision
from dossel.sampling.splits import Split
from dossel.tracking.names import flat_metrics
from dossel.tracking.outbox import Outbox
from dossel.tracking.registry import Registry, Version, registry_faults
from dossel.workflows.common.attempt import open_attempt, open_outbox, version_tags
from dossel.workflows.common.cluster_checks import check_tracking
from dossel.workflows.common.compute import hire_workers, with_workers
from dossel.workflows.common.idle import load_for_run
from dossel.workflows.common.model_sources import local_model
from dossel.workflows.common.results import write_json
from dossel.workflows.common.stages import (
    AnyPipeline,
    Examined,
    Metrics,
    Prepared,
    Setting,
    score_name,
)
from dossel.workflows.common.workspace import Workspace, home_of, open_workspace
from dossel.workflows.run import examine

_CALL_AGAIN = "The champion is as it was, and the same command carries on. "


@dataclass(frozen=True)
class Round:
    decision: Literal["promoted", "refused", "unchanged", "busy"]
    reason: str
    version: int | None = None
    """The challenger's."""
    out: Path | str | None = None
    """Holds its results."""


def retrain(
    pipeline: PipelineSource,
    out: Place | None = None,
    *,
    margin: float = defaults.MARGIN,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
) -> Round:
    """One round, which does nothing unless inputs or settings are new, or while another runs.

    The challenger becomes `models:/<name>@champion` if it beats the champion on that one's test
    data, and no region's score falls by more than `margin`. Results go to `out/rounds/<version>`.
    """
    pipeline = load_for_run(pipeline, with_workers(overrides, workers), progress=progress)
    if not 0 <= margin <= 1:
        raise InputError(f"--margin is {margin}. Give a score's fall from 0 to 1, such as 0.02.")
    if pipeline.task == "pretraining":
        raise InputError("task is pretraining, which has no test score to promote by. Use `run`.")
    home, shown = home_of(pipeline.name, out), Progress(show=progress)
    try:
        with hire_workers(pipeline.compute, address, home, most=pipeline.train.batch) as hired:
            check_tracking(hired.joined)
            with (
                open_workspace(home) as workspace,
                open_outbox(workspace, shown) as outbox,
                registry_faults(outbox.store, _CALL_AGAIN),
            ):
                outbox.require_delivery(_CALL_AGAIN)
                return _round(pipeline, margin, workspace, Setting(home, hired, shown), outbox)
    except BusyError:
        return Round("busy", f"Another command is at work in {home}.")


def _round(
    pipeline: AnyPipeline, margin: float, workspace: Workspace, setting: Setting, outbox: Outbox
) -> Round:
    registry, examined = Registry(outbox.store, pipeline.name), examine(pipeline, setting)
    data, champion = examined.data, registry.champion()
    tags = version_tags(pipeline, data)
    if judged := _judged(registry, tags["inputs"]):
        if "decision" not in judged.tags:  # a kill came between the verdict and its carrying out
            registry.recover(judged, workspace.staged)
            workspace.publish_in(workspace.home / "rounds" / str(judged.number))
            return _carry_out(registry, judged, workspace)
        decided = f"version {judged.number}, which was {judged.tags['decision']}"
        return Round("unchanged", f"Nothing is new since {decided}.")
    if champion and champion.tags.get("inputs") == tags["inputs"]:
        return Round("unchanged", f"Nothing is new since the champion, version {champion.number}.")

    prepared, standard = _challenger(pipeline, examined, champion, tags, workspace, setting)
    with open_attempt(prepared, data, workspace, setting, outbox) as attempt:
        found = attempt.carry_out()
        wins, reason, pictures = True, "It is the first model of this name.", {}
        if champion:
            verdict = Verdict.of(standard, found.metrics["test"], score_name(pipeline), margin)
            wins, reason = verdict.promotes, verdict.reason
            page = workspace.staged / "decision.html"
            pictures = write_decision(page, pipeline.name, verdict, champion.number)
            attempt.tracked.log_metrics(flat_metrics({"champion": standard}))
        against = str(champion.number) if champion else "none"
        record = {"wins": wins, "reason": reason, "against": against, "champion_scores": standard}
        write_json(workspace.staged / "decision.json", record)
        attempt.log_results(replace(found, pictures={**found.pictures, **pictures}))
        outbox.require_delivery(_CALL_AGAIN)
        workspace.check_held()
        tags |= {"verdict": "wins" if wins else "loses", "reason": reason, "against": against}
        version = registry.add(attempt.tracked.run_id, tags)
        prepared.keep(workspace)
        workspace.publish_in(workspace.home / "rounds" / str(version.number))
        return _carry_out(registry, version, workspace)


def _judged(registry: Registry, inputs: str) -> Version | None:
    """The first challenger on these inputs. One that lost its rival has not been judged."""
    return next(
        (
            version
            for version in registry.versions()
            if version.tags.get("inputs") == inputs
            and "verdict" in version.tags
            and "overtaken" not in version.tags
        ),
        None,
    )


def _challenger(
    pipeline: AnyPipeline,
    examined: Examined,
    champion: Version | None,
    tags: Mapping[str, str],
    workspace: Workspace,
    setting: Setting,
) -> tuple[Prepared, Metrics]:
    """Also returns the champion's scores on the test data."""
    if champion is None:
        return examined.prepare(workspace), {}
    name = f"models:/{pipeline.name}/{champion.number}"
    model, note = local_model(name, pipeline.folder, setting.home), setting.progress.note
    splits = load_splits(model)
    if champion.tags.get("model") != tags["model"]:
        note("The pipeline's `model` is not the champion's, so the challenger starts afresh")
    else:
        try:
            examined = examine(load_pipeline(pipeline, {"train.start_from": name}), setting)
        except InputError as error:  # the pipeline itself has passed, so the start is at fault
            note(f"The challenger starts afresh, as the champion does not fit: {error}")
    prepared = examined.prepare(workspace, splits)
    note(f"Scoring the champion, version {champion.number}")
    if not (standard := prepared.score(model, Split.TEST, workspace, setting)):
        raise InputError(
            "There is no test data to compare with the champion on. Bring back the champion's, or "
            "add new data with the split `test`."
        )
    return prepared, standard


def _carry_out(registry: Registry, version: Version, workspace: Workspace) -> Round:
    """Calls with different --out share no lock. The registry numbers them, and the first acts."""
    wins, reason = version.tags["verdict"] == "wins", version.tags["reason"]
    champion, first = registry.champion(), _judged(registry, version.tags["inputs"])
    reigning = str(champion.number) if champion else "none"
    moved = reigning not in (version.tags["against"], str(version.number))
    if moved or (first and first.number != version.number):
        wins, reason = (
            False,
            "Another call changed the champion, or tried the same data, meanwhile.",
        )
        registry.note(version, overtaken="true", reason=reason)
    if wins:
        registry.crown(version, reason)
    decision: Literal["promoted", "refused"] = "promoted" if wins else "refused"
    registry.note(version, decision=decision)
    out = workspace.home / "rounds" / str(version.number)
    return Round(decision, reason, version.number, out.location)
