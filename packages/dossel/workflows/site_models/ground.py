"""The labelled ground of a pipeline's sites, as `run` trains on it and `check` reports it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from dossel.config.schema import Pipeline
from dossel.cube.ground import pixel_metres
from dossel.cube.sources import SiteSources
from dossel.errors import InputError
from dossel.sampling.pinned_ground import split_ground
from dossel.sampling.splits import Split, SplitTable
from dossel.sampling.survey import Survey
from dossel.workflows.site_models.sites import check_imagery, check_splits

_TITLES = {
    Split.TRAIN: "Training",
    Split.VAL: "Validation",
    Split.TEST: "Test",
    Split.CUT: "Cut, shared",
}


def check_labelled(pipeline: Pipeline, sources: Sequence[SiteSources]) -> None:
    """Whether one model can learn from all the sites, as far as that shows without pixels."""
    if not pipeline.data.classes:
        raise InputError("data.classes is needed to train. Add it, as in {forest: 0, cleared: 1}.")
    for site in sources:
        if not site.labels:
            raise InputError(
                f"Site {site.name} has no `labels`. Add them, or map it with `dossel predict`."
            )
    finest = min(sources, key=lambda site: pixel_metres(site.grid))
    check_imagery(sources, finest.sample_dates, pixel_metres(finest.grid), f"site {finest.name}")


@dataclass(frozen=True)
class DealtGround:
    surveys: list[Survey]
    """The samples that have both imagery and labels."""
    splits: dict[str, SplitTable]
    record: list[dict[str, Any]]
    pixels: dict[Split, list[int]]

    @classmethod
    def of(
        cls,
        pipeline: Pipeline,
        sources: Sequence[SiteSources],
        surveys: Sequence[Survey],
        earlier: Sequence[Mapping[str, Any]] | None = None,
    ) -> Self:
        usable = [survey for survey in surveys if survey.cube.labelled and survey.imaged.any()]
        splits, record = split_ground(usable, pipeline.data, earlier)
        return cls(usable, splits, record, check_splits(sources, usable, splits))


def ground_notes(pixels: Mapping[Split, Sequence[int]], classes: Sequence[str]) -> list[str]:
    notes = []
    if not any(pixels[Split.TEST]):
        notes.append("No site is a test site, so there are no test scores and no maps.")
    validated = zip(classes, pixels[Split.VAL], strict=True)
    if absent := [name for name, count in validated if not count]:
        notes.append(
            f"Validation ground has no {', '.join(absent)}, so the last epoch's weights are kept."
        )
    return notes


def ground_facts(pixels: Mapping[Split, Sequence[int]], classes: Sequence[str]) -> dict[str, str]:
    return {
        f"{title} ground": f"{total:,} labelled pixels: {class_shares(pixels[split], classes)}"
        for split, title in _TITLES.items()
        if (total := sum(pixels[split]))
    }


def class_shares(counts: Sequence[int], classes: Sequence[str]) -> str:
    total = sum(counts) or 1
    return ", ".join(f"{name} {n / total:.1%}" for name, n in zip(classes, counts, strict=True))
