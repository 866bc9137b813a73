"""The report of a pretraining run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dossel.report import figures
from dossel.report.drawing import Picture, style
from dossel.report.html import write_page
from dossel.training.checkpoint import Epoch


def write_pretraining_report(
    path: Path,
    name: str,
    probes: Mapping[str, Any],
    history: Sequence[Epoch],
    score_name: str,
    facts: Mapping[str, str],
) -> dict[str, Picture]:
    with style():
        pictures = {"curves": figures.curves(history, score_name)}
    write_page(path, "pretraining.html", pictures, name=name, probes=probes, facts=facts)
    return pictures
