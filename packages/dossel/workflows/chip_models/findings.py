"""Writes what a chip model found: predictions, scores and the report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dossel.config.chips import ChipPipeline
from dossel.cube.store.folders import DiskFolder
from dossel.errors import InputError
from dossel.evaluation.chips import Verdicts
from dossel.inference.chips import Scorer, task_of
from dossel.inference.loading import LazyNetwork
from dossel.models.chips.card import ChipCard
from dossel.models.folder import load_chip_card, load_network
from dossel.parallel import Threads
from dossel.progress import Progress
from dossel.report.chips import ChipFindings, Example, write_chip_report
from dossel.sampling.splits import Split
from dossel.tables import append_rows
from dossel.training.checkpoint import Epoch
from dossel.training.device import repeatable
from dossel.workflows.chip_models.scoring import ChipSet
from dossel.workflows.common.results import PREDICTIONS, write_json
from dossel.workflows.common.stages import Conclusion
from dossel.workflows.common.workspace import Workspace

_MISTAKES_SHOWN, _SUCCESSES_SHOWN = 12, 6


@dataclass(frozen=True)
class Predictions:
    chips: ChipSet
    splits: NDArray[np.uint8]
    shares: NDArray[np.float32]
    written: NDArray[np.bool_]
    """Which rows go into predictions.csv."""


def check_tables_are_safe(pipeline: ChipPipeline, workspace: Workspace) -> None:
    workspace.check_clear([])
    for table in pipeline.data.table.values() if isinstance(workspace.home, DiskFolder) else ():
        if (path := pipeline.folder / table).resolve() == (workspace.out / PREDICTIONS).resolve():
            raise InputError(f"{path} is an input, and would be overwritten. Give another --out.")


def with_predictions(
    table: pd.DataFrame, shares: NDArray[np.float32], card: ChipCard
) -> pd.DataFrame:
    columns = {
        f"p_{name}": own.astype(float).round(4)
        for name, own in zip(card.classes, shares.T, strict=True)
    }
    return table.assign(predicted=card.names(card.decide(shares)), **columns)


def verdicts_of(card: ChipCard, chips: ChipSet, shares: NDArray[np.float32]) -> Verdicts:
    layers = chips.targets.marks, card.decide(shares), chips.rows.hectares, chips.rows.regions
    return Verdicts(card.classes, card.architecture.tagging, *layers)


def describe(card: ChipCard) -> dict[str, str]:
    plan = card.architecture
    reads = [*plan.inputs, *["the nearest training row"] * bool(plan.remembered)]
    if plan.encoder:
        dates = f", on up to {plan.dates} dates" * (plan.dates > 1)
        reads.insert(0, f"{', '.join(card.bands)} at {plan.window} px{dates}")
    backbone = f" on {'a frozen ' * card.frozen}{plan.encoder}" if plan.encoder else ""
    return {"Model": plan.name + backbone, "Input": "; ".join(reads)}


def write_findings(
    folder: Path,
    pipeline: ChipPipeline,
    model: Path,
    found: Predictions,
    notes: Sequence[str],
    facts: Mapping[str, str],
    progress: Progress,
    *,
    history: Sequence[Epoch] = (),
    marks: NDArray[np.bool_] | None = None,
) -> Conclusion:
    """`marks` are the labels of the whole table."""
    for note in notes:
        progress.note(f"Note: {note}")
    card, rows, targets = load_chip_card(model), found.chips.rows, found.chips.targets
    predicted, tagging = card.decide(found.shares), card.architecture.tagging
    verdicts = verdicts_of(card, found.chips, found.shares)
    if found.written.any():
        table = with_predictions(rows.cells[found.written], found.shares[found.written], card)
        append_rows(folder / PREDICTIONS, table)
    scored = {split.key: targets.known & (found.splits == split) for split in reversed(Split)}
    metrics = {key: verdicts.summarised(own) for key, own in scored.items() if own.any()}
    write_json(folder / "metrics.json", metrics)

    progress.note("Writing the report")
    shown = scored[next(iter(metrics))] if metrics else np.ones(len(rows), bool)
    if marks is None and metrics:
        marks = targets.marks[targets.known]
    findings = ChipFindings(
        name=pipeline.name,
        description=pipeline.description,
        classes=card.classes,
        thresholds=card.thresholds,
        metrics=metrics,
        marks=predicted if marks is None else marks,
        labelled=marks is not None,
        galleries=_galleries(model, card, found.chips[shown], found.shares[shown]),
        bands=card.bands,
        facts=describe(card) | dict(facts),
        notes=notes,
        history=history,
        score_name="F2" if tagging else pipeline.train.score.replace("_f", " F"),
    )
    pictures = write_chip_report(folder / "report.html", findings)
    return Conclusion(metrics, pictures, has_predictions=bool(found.written.any()))


def _galleries(
    model: Path, card: ChipCard, chips: ChipSet, shares: NDArray[np.float32]
) -> dict[str, list[Example]]:
    if chips.array is None or not len(shares):
        return {}
    marks, predicted = chips.targets.marks, card.decide(shares)
    wrong = (marks != predicted) & chips.targets.known[:, None]
    if not card.architecture.tagging:
        wrong &= predicted
    errors = np.where(wrong, np.abs(marks - shares), 0)
    worst = np.argsort(-errors.max(axis=1), kind="stable")[
        : min(_MISTAKES_SHOWN, wrong.any(axis=1).sum())
    ]
    sureness = np.where(predicted & ~wrong, shares, 0)
    commonest = np.argsort(-(sureness > 0).sum(axis=0), kind="stable")[:_SUCCESSES_SHOWN]
    picks = {
        "mistakes": [(row, errors[row].argmax()) for row in worst],
        "successes": [(sureness[:, c].argmax(), c) for c in commonest if sureness[:, c].any()],
    }
    samples, scorer = (
        chips.samples(card),
        Scorer(LazyNetwork(load_network(model)), task_of(card)),
    )
    rim = (card.side - card.architecture.window) // 2
    window = slice(rim, rim + card.architecture.window)

    def example(pick: tuple[int, int]) -> Example:
        row, position = pick
        arrays, name = samples[[row]].read(), card.classes[position]
        said = f"{name} {shares[row, position]:.0%}"
        if wrong[row, position]:
            truth = "missed" if marks[row, position] else "false alarm"
            said += (
                f"\n{truth}" if card.architecture.tagging else f"\nis {card.names(marks[[row]])[0]}"
            )
        picture = arrays[0][0, chips.present[row]][-1, :, window, window]
        heat = scorer.heat(arrays)[0, position] if card.has_heat else None
        return Example(picture, heat, said, Path(chips.rows.origins[row]).name)

    with repeatable(threads=1):
        return {kind: list(Threads()(example, some)) for kind, some in picks.items() if some}
