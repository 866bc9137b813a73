"""The report of a run or a prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dossel.report import figures
from dossel.report.drawing import Picture, style
from dossel.report.html import write_page
from dossel.report.preview import Preview
from dossel.training.checkpoint import Epoch

_SPLIT_TITLES = {"test": "Test", "val": "Validation", "train": "Training"}


@dataclass(frozen=True)
class Findings:
    name: str
    description: str | None
    classes: Sequence[str]
    metrics: Mapping[str, Any]
    areas: Mapping[str, Any]
    previews: Sequence[Preview]
    facts: Mapping[str, str]
    """How the results were made."""
    notes: Sequence[str] = ()
    history: Sequence[Epoch] = ()


def split_titles(metrics: Mapping[str, Any]) -> dict[str, str]:
    return {split: title for split, title in _SPLIT_TITLES.items() if split in metrics}


def write_report(path: Path, findings: Findings) -> dict[str, Picture]:
    """Write the page, and return its pictures by name."""
    titles, pictures = split_titles(findings.metrics), {}
    with style():
        for split in titles:
            matrices = figures.matrices_of(findings.metrics[split], "All ground")
            pictures[f"confusion-{split}"] = figures.confusions(matrices, findings.classes)
        for preview in findings.previews:
            pictures[f"site-{preview.cube.name}"] = figures.site_panels(preview, findings.classes)
        if findings.history:
            pictures["curves"] = figures.curves(findings.history, "macro F1")
    write_page(path, "report.html", pictures, splits=titles, **vars(findings))
    return pictures
