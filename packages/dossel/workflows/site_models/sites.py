"""Surveys the sites, and refuses data that no sound result can come from."""

from collections.abc import Mapping, Sequence

import numpy as np
from shapely.geometry.base import BaseGeometry

from dossel.config.schema import Pipeline
from dossel.cube.ground import pixel_metres
from dossel.cube.regions import RegionPolygons
from dossel.cube.sources import SiteSources
from dossel.cube.store.layout import Cube
from dossel.errors import InputError
from dossel.parallel import Spread, Threads
from dossel.progress import Progress
from dossel.sampling.plan import class_pixels
from dossel.sampling.splits import Split, SplitTable
from dossel.sampling.survey import Survey, by_site, join_survey, survey_part, survey_parts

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
        if site.sample_dates != dates:
            raise InputError(
                f"Site {site.name} has {site.sample_dates} dates in a sample, but {standard} has "
                f"{dates}. A site's `images` are stacked into one input, so give the same number; "
                "`data.pairs: consecutive` takes them two at a time."
            )
        check_pixel_size(site, metres, standard)


def check_pixel_size(site: SiteSources, metres: float, standard: str) -> None:
    own = pixel_metres(site.grid)
    if max(own / metres, metres / own) > _LARGEST_PIXEL_RATIO * 1.01:
        raise InputError(
            f"Site {site.name} has pixels of {own:.3g} m, but {standard} has {metres:.3g} m, "
            f"and a network does not carry over more than a factor of {_LARGEST_PIXEL_RATIO}. "
            f"Resample the imagery with `data.resolution: {metres:.3g}`."
        )


def survey_samples(
    samples: Sequence[Cube], bands: Sequence[str], progress: Progress, spread: Spread | None = None
) -> list[Survey]:
    parts = [survey_parts(sample, bands) for sample in samples]
    flat = [part for of_sample in parts for part in of_sample]
    surveyed = progress.track("Surveying", (spread or Threads())(survey_part, flat), len(flat))
    surveys = [join_survey(of_sample, surveyed) for of_sample in parts]
    next(surveyed, None)  # ends the stage
    return surveys


def survey_sites(
    sources: Sequence[SiteSources],
    cubes: Sequence[Cube],
    bands: Sequence[str],
    progress: Progress,
    spread: Spread | None = None,
) -> list[Survey]:
    """One survey for each sample: a site, or a pair of its dates."""
    surveys = survey_samples(
        [one for cube in cubes for one in cube.samples()], bands, progress, spread
    )
    merged = by_site(surveys)
    for site in sources:
        if not merged[site.name].imaged.any():
            raise InputError(
                f"Site {site.name}: no pixel is valid in every band and date of {site.first_input} "
                "and its companions. Check data.nodata, that the files show the same ground, and "
                "that cloud leaves some of it clear on all dates."
            )
        if site.labels and not merged[site.name].counts.any():
            labels = next(iter(site.labels.values()))
            raise InputError(
                f"Site {site.name}: {labels} labels no valid pixel of the imagery. "
                f"data.classes lists {site.classes}, and values found in the labels are: "
                f"{labels.values_found(site.grid)}. Correct the classes, or check that the "
                "labels cover the imagery."
            )
    return surveys


def check_inputs(pipeline: Pipeline, names: Sequence[str], reader: str) -> None:
    for site in pipeline.data.sites:
        present = pipeline.data.variables(site)
        if missing := [n for n in names if n.lower() not in {name.lower() for name in present}]:
            raise InputError(
                f"Site {site.name} lacks {', '.join(missing)}. {reader} reads {', '.join(names)}, "
                f"and data.bands, layers and indices name {', '.join(present)}. "
                "Supply those under the model's names."
            )


def check_splits(
    sources: Sequence[SiteSources], surveys: Sequence[Survey], tables: Mapping[str, SplitTable]
) -> dict[Split, list[int]]:
    """Return the labelled pixels of each class in each split."""
    pixels = {
        split: np.sum([class_pixels(s, tables[s.site], split) for s in surveys], axis=0).tolist()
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
            labels = next(iter(first.labels.values()))
            raise InputError(
                f"data.classes.{name}: no training pixel has the label value "
                f"{' or '.join(map(str, values))}. Values found in {labels} are: "
                f"{labels.values_found(first.grid)}. Correct the values, remove the class, "
                "or train on a site that has it."
            )
    return pixels
