"""What a reader must know about the mapped sites before trusting their numbers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import shapely

from dossel.cube.ground import LON_LAT, outline
from dossel.cube.sources import SiteSources
from dossel.errors import listing
from dossel.sampling.normalisation import Normalisation
from dossel.sampling.splits import overlapping
from dossel.sampling.survey import CELL, Survey, by_site

if TYPE_CHECKING:  # `dossel check` does without torch
    from dossel.models.folder import ModelCard

_FEW_LABELS = 0.05
_TOO_SMALL_TO_SCALE = 300**2
_MOST_NAMES = 10


def cautions(surveys: Sequence[Survey], normalisation: Normalisation) -> list[str]:
    neighbours = overlapping(list(by_site(surveys).values()))

    def overlaps(survey: Survey) -> bool:
        own = outline(survey.cube.grid)
        others = (
            outline(other.cube.grid, survey.cube.grid.crs) for other in neighbours[survey.site]
        )
        return any(own.intersection(other).area > own.area / 1000 for other in others)

    def imaged(survey: Survey) -> int:
        return int(survey.imaged.sum()) * CELL**2

    def foreign(survey: Survey) -> bool:
        return normalisation.is_foreign(survey.sample)

    def small(survey: Survey) -> bool:
        return normalisation.scope != "global" and imaged(survey) < _TOO_SMALL_TO_SCALE

    def sparse(survey: Survey) -> bool:
        return 0 < int(survey.counts.sum()) < _FEW_LABELS * imaged(survey)

    checks = {
        foreign: "The imagery lies outside the range of the training imagery, so it was scaled by "
        "its own statistics. Check its bands and units, and its map",
        small: "This model scales each site by its own statistics, which mislead where a site is "
        "small and mostly one class. Map a larger area around it",
        sparse: f"Under {_FEW_LABELS:.0%} of the imagery is labelled, and scores rest on that part",
        overlaps: "These sites overlap. Overall and regional figures add up the sites, so they "
        "count the shared ground once for each",
    }
    notes = []
    for applies, caution in checks.items():
        if names := [survey.name for survey in surveys if applies(survey)]:
            notes.append(f"{listing(names, _MOST_NAMES)}: {caution}.")
    return notes


def label_cautions(sources: Sequence[SiteSources]) -> list[str]:
    by_dnbr = [s.name for s in sources if any(one.follows_imagery for one in s.labels.values())]
    caution = (
        "The labels are dNBR thresholds on the same imagery. Scores tell how well the model copies "
        "that rule, and not how well either finds burns"
    )
    return [f"{listing(by_dnbr, _MOST_NAMES)}: {caution}."] if by_dnbr else []


def seen_cautions(tested: Sequence[Survey], card: "ModelCard") -> list[str]:
    learnt = shapely.STRtree(
        [shapely.box(west, south, east, north) for west, south, east, north in card.ground]
    )
    grounds = {survey.site: outline(survey.cube.grid, LON_LAT) for survey in tested}
    # Bounds in degrees reach a little beyond a site, into its neighbours.
    inner = {name: ground.buffer(-ground.length / 100) for name, ground in grounds.items()}
    seen = [name for name, ground in inner.items() if len(learnt.query(ground, "intersects"))]
    caution = "The model has learnt from a site at this place, so these scores may lean high"
    return [f"{listing(seen, _MOST_NAMES)}: {caution}."] if seen else []
