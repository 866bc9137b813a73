"""What is watched, and with which models: all found and checked before any work."""

from dataclasses import dataclass
from pathlib import Path

from dossel.config.loading import load_sites
from dossel.config.schema import Pipeline
from dossel.cube.files import all_matches
from dossel.cube.rasters import Raster
from dossel.cube.sources import SiteSources
from dossel.cube.store.folders import Folder
from dossel.cube.vectors import VectorFile
from dossel.errors import InputError
from dossel.events.chips import chip_shape
from dossel.models.chips.card import ChipCard
from dossel.models.folder import ModelCard, load_any_card, load_card
from dossel.progress import Progress
from dossel.workflows.chip_models.scan import chip_size, region_number
from dossel.workflows.chip_models.table import check_extent
from dossel.workflows.clearings import open_known
from dossel.workflows.common.model_sources import local_model
from dossel.workflows.cubes import find_all_sources
from dossel.workflows.site_models.modelling import matched_to
from dossel.workflows.site_models.sites import (
    SiteRegions,
    check_inputs,
    check_pixel_size,
    find_regions,
)


@dataclass(frozen=True)
class Found[Card]:
    name: str
    folder: Path
    card: Card


@dataclass(frozen=True)
class Watch:
    pipeline: Pipeline
    sources: list[SiteSources]
    regions: SiteRegions
    known: list[Raster | VectorFile]
    change: Found[ModelCard]
    drivers: Found[ChipCard] | None

    @property
    def facts(self) -> dict[str, str]:
        settings = self.pipeline.monitor
        return {
            "Change model": self.change.name,
            "Drivers model": self.drivers.name if self.drivers else "none",
            "Known clearings": ", ".join(settings.known) or "none",
            "Smallest alert": f"{settings.min_ha:g} ha",
            "Queued for the crowd": f"below a confidence of {settings.sure:g}",
        }


def set_watch(pipeline: Pipeline, out: Folder, progress: Progress) -> Watch:
    settings = pipeline.monitor
    name = settings.change or f"models:/{pipeline.name}@champion"
    change = Found(name, folder := local_model(name, pipeline.folder, out), load_card(folder))
    if change.card.dates == 1 and not settings.known:
        raise InputError(
            f"monitor.change: {name} reads one date, so it maps old clearings as well as new ones. "
            "Give the old ones in monitor.known, or take a model of two dates."
        )
    unlabelled = [site.model_dump() | {"labels": None} for site in pipeline.data.sites]
    pipeline = load_sites(pipeline, {"data.sites": unlabelled, "data.pairs": None})
    pipeline, drivers = matched_to(pipeline, change.card), _drivers(pipeline, out)
    bands = [*change.card.bands, *(drivers.card.bands if drivers else ())]
    check_inputs(pipeline, bands, "Monitoring")
    sources = find_all_sources(pipeline, progress)  # all bands, so that a champion may change
    for site in sources:
        if not site.periods:
            raise InputError(
                f"Site {site.name} has images without dates, and alerts need them. Give `images` "
                "as a mapping by date, as in {2024-07-22: a.tif, 2025-01-10: b.tif}."
            )
        check_pixel_size(site, change.card.pixel_metres, "the change model's training imagery")
        if drivers:
            chip_shape(site.name, site.grid, chip_size(pipeline, drivers.card))
    files = all_matches(settings.known, pipeline.folder, "monitor.known")
    known = [open_known(file, [site.grid for site in sources], "monitor.known") for file in files]
    regions = find_regions(pipeline, sources)
    return Watch(pipeline, sources, regions, known, change, drivers)


def _drivers(pipeline: Pipeline, out: Folder) -> Found[ChipCard] | None:
    if not (name := pipeline.monitor.drivers):
        return None
    card = load_any_card(folder := local_model(name, pipeline.folder, out))
    if not isinstance(card, ChipCard) or not card.architecture.encoder or card.features.names:
        raise InputError(
            f"monitor.drivers: {name} is no chip model that reads imagery, or it needs features, "
            "which an alert lacks. Give one that was trained without data.features."
        )
    check_extent(card, 1000 * chip_size(pipeline, card).size_km, "chips.size_km")
    for site in pipeline.data.sites:
        region_number(site.name, site.region, card)
    return Found(name, folder, card)
