"""Surveys the sites, and refuses data that no sound result can come from."""

from collections.abc import Mapping, Sequence

import numpy as np
from shapely.geometry.base import BaseGeometry

from dossel.config.schema import Pipeline
from dossel.cube.ground import pixel_metres
from dossel.cube.labels import values_found
from dossel.cube.regions import RegionPolygons
from dossel.cube.sources import SiteSources
from dossel.cube.store import Cube
from dossel.errors import InputError
from dossel.parallel import Threads
from dossel.progress import Progress
from dossel.sampling.plan import class_pixels
from dossel.sampling.splits import Split, SplitTable
from dossel.sampling.survey import Survey, join_survey, survey_part, survey_parts

type SiteRegions = dict[str, dict[str, BaseGeometry]]
"""For each site, the polygons of each region, in the site's CRS."""

_LARGEST_PIXEL_RATIO = 2


def find_regions(pipeline: Pipeline, sources: Sequence[SiteSources]) -> SiteRegions:
    if pipeline.data.regions is None:
        return {site.name: {} for site in sources}
    polygons = RegionPolygons(pipeline.data.regions, pipeline.folder, pipeline.data.crs)
    regions = {site.name: polygons.over(site.grid) for site in sources}
    if not any(regions.values()):
        raise InputError(
            f"data.regions: no polygon of {polygons.path} lies over any site. "
            "Check that it is the right file and that its CRS is right."
        )
    return regions


def check_imagery(sources: Sequence[SiteSources], dates: int, metres: float, standard: str) -> None:
    """Refuse sites that one network cannot serve together with `standard`."""
    for site in sources:
        if len(site.images) != dates:
            raise InputError(
                f"Site {site.name} has {len(site.images)} dates in `images`, but {standard} has "
                f"{dates}. Dates are stacked into one input, so give the same number."
            )
        own = pixel_metres(site.grid)
        if max(own / metres, metres / own) > _LARGEST_PIXEL_RATIO * 1.01:
            raise InputError(
                f"Site {site.name} has pixels of {own:.3g} m, but {standard} has {metres:.3g} m, "
                f"and a network does not carry over more than a factor of {_LARGEST_PIXEL_RATIO}. "
                "Resample the imagery, for instance with `gdalwarp -tr`."
            )


def survey_sites(
    sources: Sequence[SiteSources], cubes: Sequence[Cube], bands: Sequence[str], progress: Progress
) -> list[Survey]:
    parts = [survey_parts(cube, bands) for cube in cubes]
    flat = [part for of_cube in parts for part in of_cube]
    surveyed = progress.track("Surveying", Threads()(survey_part, flat), len(flat))
    surveys = [join_survey(of_cube, surveyed) for of_cube in parts]
    next(surveyed, None)  # ends the stage
    for site, survey in zip(sources, surveys, strict=True):
        if not survey.imaged.any():
            raise InputError(
                f"Site {site.name}: no pixel is valid in every band and date of "
                f"{site.images[0][0].path} and its companions. Check data.nodata, and that the "
                "files show the same ground."
            )
        if site.labels and not survey.counts.any():
            raise InputError(
                f"Site {site.name}: {site.labels[0].path} labels no valid pixel of the imagery. "
                f"data.classes lists {site.classes}, and values found in the labels are: "
                f"{values_found(site.labels, site.grid)}. Correct the classes, or check that the "
                "labels cover the imagery."
            )
    return surveys


def check_splits(
    sources: Sequence[SiteSources], surveys: Sequence[Survey], tables: Mapping[str, SplitTable]
) -> dict[Split, list[int]]:
    """Return the labelled pixels of each class in each split."""
    pixels = {
        split: np.sum([class_pixels(s, tables[s.name], split) for s in surveys], axis=0).tolist()
        for split in Split
    }
    for split, title in (Split.TRAIN, "training"), (Split.VAL, "validation"):
        if any(pixels[split]):
            continue
        if any(pixels[Split.CUT]):
            raise InputError(
                f"No {title} ground is left, as it lies under held-out sites. If those show the "
                "same place in later years, set data.shared_ground to keep."
            )
        raise InputError(
            f"There is no {title} ground. Give a site `split: {split.key}`, or give a site of at "
            "least 64 x 64 labelled pixels no split, so that it is dealt out."
        )
    for position, (name, values) in enumerate(sources[0].classes.items()):
        if not pixels[Split.TRAIN][position]:
            first = next(s for s in sources if (tables[s.name] == Split.TRAIN).any())
            raise InputError(
                f"data.classes.{name}: no training pixel has the label value "
                f"{' or '.join(map(str, values))}. Values found in {first.labels[0].path} are: "
                f"{values_found(first.labels, first.grid)}. Correct the values, remove the class, "
                "or train on a site that has it."
            )
    return pixels
