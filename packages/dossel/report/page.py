"""The report of a run or a prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dossel.report import figures
from dossel.report.drawing import Picture, style
from dossel.report.html import write_page
from dossel.report.preview import Preview
from dossel.training.checkpoint import Epoch

_MOST_MATRICES = 8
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
    history: Sequence[Epoch] = field(default_factory=list)


def write_report(path: Path, findings: Findings) -> dict[str, Picture]:
    """Write the page, and return its pictures by name."""
    splits = [split for split in _SPLIT_TITLES if split in findings.metrics]
    pictures = {}
    with style():
        for split in splits:
            scores = findings.metrics[split]
            parts = scores["regions"] if len(scores["regions"]) > 1 else {}
            matrices = {"All ground": scores["overall"]["confusion"]}
            matrices |= {
                name: parts[name]["confusion"] for name in list(parts)[: _MOST_MATRICES - 1]
            }
            pictures[f"confusion-{split}"] = figures.confusions(matrices, findings.classes)
        for preview in findings.previews:
            pictures[f"site-{preview.cube.name}"] = figures.site_panels(preview, findings.classes)
        if findings.history:
            pictures["curves"] = figures.curves(findings.history)

    titles = {split: _SPLIT_TITLES[split] for split in splits}
    write_page(path, "report.html", pictures, splits=titles, **vars(findings))
    return pictures
