"""Maps sites with a saved model. Each finished piece is written, counted and pictured once."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dossel.config.schema import Map
from dossel.cube.codes import UNLABELLED
from dossel.cube.ground import grid_name, pixel_hectares
from dossel.cube.regions import region_masks
from dossel.evaluation.counts import Counts, Tally
from dossel.evaluation.metrics import mapped_hectares, summarise
from dossel.fingerprints import file_fingerprint, fingerprint
from dossel.inference.cog import map_writer
from dossel.inference.journal import Journal
from dossel.inference.loading import LazyNetwork
from dossel.inference.mapper import Mapper, MapPiece, MapRequest
from dossel.inference.results import MapEntry
from dossel.inference.tiles import tile_groups
from dossel.models.folder import WEIGHTS_FILE, load_card, load_network
from dossel.progress import Progress
from dossel.report.preview import Preview
from dossel.sampling.splits import Split, SplitTable
from dossel.sampling.survey import CELL, Survey, cells_to_pixels
from dossel.training.device import repeatable
from dossel.workflows.common.compute import Workers
from dossel.workflows.common.workspace import Workspace
from dossel.workflows.site_models.cautions import cautions

MOST_PREVIEWS = 8


@dataclass(frozen=True)
class SiteToMap:
    survey: Survey
    splits: SplitTable
    scored: Sequence[Split]
    """The splits whose ground is scored."""
    written: bool
    """Whether its maps are kept."""
    tag: str | None
    polygons: Mapping[str, BaseGeometry]


@dataclass
class Outcome:
    classes: Sequence[str]
    scored: dict[Split, Tally] = field(default_factory=dict)
    previews: list[Preview] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    maps: list[MapEntry] = field(default_factory=list)
    """Those that were written."""
    seconds: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.mapped = Tally(len(self.classes))

    @property
    def metrics(self) -> dict[str, Any]:
        summary = partial(summarise, classes=self.classes)
        ordered = sorted(self.scored, reverse=True)
        return {split.key: self.scored[split].summarised(summary) for split in ordered}

    @property
    def areas(self) -> dict[str, Any]:
        summary = partial(mapped_hectares, classes=self.classes)
        return self.mapped.summarised(summary) if self.mapped.sites else {}


def map_sites(
    model: Path,
    sites: Sequence[SiteToMap],
    tiling: Map,
    workspace: Workspace | None,
    workers: Workers,
    progress: Progress,
) -> Outcome:
    """Without a workspace, the sites are only scored."""
    card = load_card(model)
    outcome = Outcome(
        card.classes, notes=cautions([site.survey for site in sites], card.normalisation)
    )
    if len(sites) > MOST_PREVIEWS:
        outcome.notes.append(f"The report pictures the first {MOST_PREVIEWS} of {len(sites)} maps.")
    how = file_fingerprint(model / WEIGHTS_FILE), card, tiling, workers.settings.precision
    journals, flat = [], []
    for site in sites:
        cube = site.survey.cube
        key = fingerprint([how, cube.name, cube.fingerprint])
        groups = tile_groups(cube.grid.box, tiling.tile, tiling.overlap)
        journals.append(Journal.of(workspace.journals / key if workspace else None, groups))
        scaling = card.normalisation.scaling(site.survey.sample, site.survey.bands)
        flat += [MapRequest(cube, site.survey.bands, scaling, g) for g in journals[-1].wanted]
    if kept := sum(len(journal.kept) for journal in journals):
        progress.note(f"Mapping: resuming after {kept} pieces")
    mapper = Mapper(
        LazyNetwork(load_network(model), workers.use_gpu, workers.settings.precision),
        len(card.classes),
        tiling.overlap,
        tiling.flips,
        card.majority,
    )
    spread, started = workers.for_networks(progress), time.monotonic()
    with (
        repeatable(threads=1),
        closing(spread(mapper, flat)) as results,
        closing(progress.track("Mapping", results, len(flat))) as sums,
    ):
        for site, journal in zip(sites, journals, strict=True):
            _take_in(site, journal.pieces(sums), workspace, outcome)
        next(sums, None)  # ends the stage
    outcome.seconds["mapping"] = round(time.monotonic() - started, 1)
    return outcome


def _take_in(
    site: SiteToMap, pieces: Iterator[MapPiece], workspace: Workspace | None, outcome: Outcome
) -> None:
    cube = site.survey.cube
    preview = Preview(cube, _caption(site)) if len(outcome.previews) < MOST_PREVIEWS else None
    with ExitStack() as stack:
        if site.written:
            assert workspace
            tested = Split.TEST in site.scored
            outcome.maps.append(
                MapEntry(
                    cube.name, cube.site, cube.dates, cube.paired, site.tag, site.polygons, tested
                )
            )
            write = stack.enter_context(
                map_writer(workspace.staged, cube.name, cube.grid, outcome.classes, tested)
            )
        for piece in pieces:
            reference = cube.read_labels(piece.box)
            splits = cells_to_pixels(site.splits[piece.box.coarsened(CELL).slices], piece.box)
            _count(site, piece, reference, splits, outcome)
            if site.written:
                write(piece, np.where(splits == Split.TEST, reference, np.uint8(UNLABELLED)))
            if preview:
                preview.add(piece, reference, splits == max(site.scored, default=Split.CUT))
    if preview:
        outcome.previews.append(preview)


def _count(
    site: SiteToMap,
    piece: MapPiece,
    reference: NDArray[np.uint8],
    splits: NDArray[np.uint8],
    outcome: Outcome,
) -> None:
    cube, classes = site.survey.cube, len(outcome.classes)
    grid = cube.grid.part(piece.box)
    count = partial(Counts.of, reference, piece.classes, pixel_hectares(grid), classes)
    grounds = [
        (outcome.scored.setdefault(split, Tally(classes)), splits == split) for split in site.scored
    ]
    if site.written:
        grounds.append((outcome.mapped, np.ones(piece.box.shape, bool)))
    masks = dict(region_masks(site.polygons, grid))
    for tally, ground in grounds:
        whole = count(ground)
        regions = {name: count(ground & mask) for name, mask in masks.items()}
        if site.tag:
            regions[site.tag] = whole
        tally.add(cube.site, whole, regions.items(), cube.dates[-1] if cube.paired else None)


def _caption(site: SiteToMap) -> str:
    size = grid_name(site.survey.cube.grid)
    if not site.scored:
        return size
    split = max(site.scored)
    share = (site.splits[site.survey.imaged] == split).mean()
    return (
        f"{size}; {split.key} site" if share == 1 else f"{size}; {share:.0%} is {split.key} ground"
    )
