"""Draws the figures and fills in the one self-contained page."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2

from dossel import __version__
from dossel.report import figures
from dossel.report.drawing import Picture, style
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

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dossel.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = lambda value, spec: (
        "n/a" if value is None else format(value, spec)
    )
    page = environment.get_template("page.html").render(
        **vars(findings),
        splits={split: _SPLIT_TITLES[split] for split in splits},
        pictures={name: _data_url(picture) for name, picture in pictures.items()},
        version=__version__,
        written=datetime.now(UTC),
    )
    path.write_text(page, encoding="utf-8")
    return pictures


def _data_url(picture: Picture) -> str:
    return f"data:image/{picture.kind};base64,{base64.b64encode(picture.content).decode()}"
