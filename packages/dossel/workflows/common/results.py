"""What a workflow hands back, and the files that hold its numbers."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from dossel.config.schema import Pipeline
from dossel.cube.store.folders import Folder
from dossel.cube.store.layout import Cube
from dossel.fingerprints import file_fingerprint, fingerprint
from dossel.inference.results import write_index
from dossel.models.folder import WEIGHTS_FILE, load_card
from dossel.models.registry import family
from dossel.progress import Progress
from dossel.report.page import Findings, write_report
from dossel.tracking.run import TrackedRun
from dossel.training.checkpoint import Epoch
from dossel.workflows.common.stages import Conclusion
from dossel.workflows.site_models.mapping import Outcome

PREDICTIONS = "predictions.csv"
_SCALING = {
    "global": "by the statistics of the training imagery",
    "site": "each site by its own statistics",
    "date": "each date of each site by its own statistics",
}


@dataclass(frozen=True)
class Results:
    """Places are paths, or text where they are on S3."""

    out: Path | str
    model: Path | str
    report: Path | str
    predictions: Path | str | None
    """The table that a chip model wrote."""
    metrics: dict[str, Any] = field(repr=False)
    """As in metrics.json. Empty where nothing was labelled."""
    areas: dict[str, Any] = field(repr=False)
    """As in areas.json: hectares of each class over whole maps."""
    maps: dict[str, Path | str] = field(repr=False)
    """By site, or with `data.pairs`, by `site/date`."""
    mlflow_run_id: str | None = None
    mlflow_view: str | None = None
    """A link to the run, or the command that opens the MLflow UI on it."""

    @classmethod
    def of(
        cls,
        out: Folder,
        found: Conclusion,
        *,
        model: Path | str | None = None,
        tracked: TrackedRun | None = None,
    ) -> Self:
        return cls(
            out.location,
            model or (out / found.model).location,
            (out / "report.html").location,
            (out / PREDICTIONS).location if found.has_predictions else None,
            found.metrics,
            found.areas,
            {name: (out / file).location for name, file in found.maps.items()},
            *((tracked.run_id, tracked.how_to_view) if tracked else ()),
        )


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    if content:
        path.write_text(json.dumps(content, indent=2, allow_nan=False))


def data_fingerprint(cubes: Sequence[Cube]) -> str:
    return fingerprint(sorted((cube.name, cube.fingerprint) for cube in cubes))


def write_findings(
    folder: Path,
    pipeline: Pipeline,
    model_folder: Path,
    outcome: Outcome,
    facts: Mapping[str, str],
    progress: Progress,
    history: Sequence[Epoch] = (),
) -> Conclusion:
    """Write the scores, the areas and the report."""
    for note in outcome.notes:
        progress.note(f"Note: {note}")
    metrics, areas = outcome.metrics, outcome.areas
    write_json(folder / "metrics.json", metrics)
    write_json(folder / "areas.json", areas)
    card = load_card(model_folder)
    network = card.architecture
    heeded = (key for key in family(network.name).settings if hasattr(network, key))
    model = ", ".join([network.name, *(f"{key} {getattr(network, key)}".lower() for key in heeded)])
    weights = file_fingerprint(model_folder / WEIGHTS_FILE)
    write_index(
        folder,
        outcome.maps,
        classes=card.classes,
        model=model,
        weights=[model, weights],
        seconds=outcome.seconds,
        notes=outcome.notes,
    )
    findings = Findings(
        name=pipeline.name,
        description=pipeline.description,
        classes=card.classes,
        metrics=metrics,
        areas=areas,
        previews=outcome.previews,
        notes=outcome.notes,
        history=history,
        facts={
            "Model": model + f", majority filter {card.majority}" * (card.majority > 1),
            "Input": f"{', '.join(card.bands)}; {card.dates} date{'s' * (card.dates > 1)}",
            "Scaling": "none" if family(network.name).reads else _SCALING[card.normalisation.scope],
            **facts,
        },
    )
    progress.note("Writing the report")
    maps = {entry.name: f"maps/{entry.name}.tif" for entry in outcome.maps}
    return Conclusion(metrics, write_report(folder / "report.html", findings), areas, maps)
