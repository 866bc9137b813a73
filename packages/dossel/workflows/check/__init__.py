"""Shows what a run would use, and meets the faults that it would meet, without training."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dossel.config.chips import ChipPipeline
from dossel.config.loading import PipelineSource
from dossel.cube.store.folders import DiskFolder, Place, storage_faults
from dossel.progress import Progress
from dossel.report.check import write_check_page
from dossel.workflows.common.idle import load_for_run, refuse_idle_keys
from dossel.workflows.common.workspace import disk_folder

PAGE = "check.html"


@dataclass(frozen=True)
class Checked:
    report: Path
    facts: dict[str, str]
    sites: dict[str, dict[str, str]] = field(repr=False)
    """Each site's grid, dates and labels. Empty for chips."""
    counts: dict[str, dict[str, int]]
    """By split, the pixels or rows of each class. Empty where nothing is labelled."""
    share_read: float
    """Of the ground or the images. Below 1, pixels were counted in a sample."""
    notes: list[str]


def check(
    pipeline: PipelineSource,
    out: Place | None = None,
    *,
    whole: bool = False,
    overrides: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Checked:
    """Write `out/check.html`, by default under `runs/<name>`. Raises `InputError` as `run` would.

    Of large inputs a sample is read, unless `whole` is set. No weights are downloaded.
    """
    pipeline, shown = load_for_run(pipeline, overrides, progress=progress), Progress(show=progress)
    refuse_idle_keys(pipeline)
    home = disk_folder(Path("runs", pipeline.name) if out is None else out)
    # Pixels go beside the results, as the usual place for temporary files may be memory.
    with storage_faults("write to", home):
        home.path.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".check-", dir=home.path)
    with scratch:
        places = home, DiskFolder(Path(scratch.name))
        if isinstance(pipeline, ChipPipeline):
            from dossel.workflows.check.chips import look_at_chips  # it brings torch

            found = look_at_chips(pipeline, *places, whole, shown)
        else:
            from dossel.workflows.check.sites import look_at_sites

            found = look_at_sites(pipeline, *places, whole, shown)
    with storage_faults("write to", home):
        write_check_page(home.path / PAGE, pipeline.name, found)
    return Checked(
        home.path / PAGE, found.facts, found.sites, found.counts, found.share_read, found.notes
    )
