"""Writes the pipeline for a folder of georeferenced imagery."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

import shapely

from dossel.cube.ground import crs_name
from dossel.errors import listing
from dossel.progress import Progress
from dossel.workflows.init.draft import Draft, counted
from dossel.workflows.init.files import split_of
from dossel.workflows.init.labels import write_classes, write_labels
from dossel.workflows.init.layers import PolygonLayer, RasterFile, read_layers
from dossel.workflows.init.matching import Labels, by_pair, match_labels
from dossel.workflows.init.products import find_products
from dossel.workflows.init.takes import Place, places_of, plain_takes

type _Site = tuple[Place, Labels]


def draft_sites(draft: Draft, files: Sequence[PurePosixPath], progress: Progress) -> bool:
    """Return whether there is any imagery."""
    products = find_products(draft, files)
    rasters, polygons = read_layers(draft, products.others if products else files, progress)
    crs = _likely_crs(rasters, polygons)
    masks, images = [f for f in rasters if f.values], [f for f in rasters if not f.values]
    for file in images:
        if products:
            draft.leave_out(file.path, "for being no product")
        elif not file.placed:
            way_out = (
                "To map an image, georeference it, for instance with "
                "`gdal_translate -a_srs CRS -a_ullr WEST NORTH EAST SOUTH`."
            )
            draft.leave_out(file.path, "for having no position on the ground", way_out)
    if products:
        places = products.places
    else:
        takes = plain_takes(draft, [file for file in images if file.placed], crs)
        places = places_of(takes, draft.root.name) if takes else []
    if not places:
        for file in masks:
            draft.leave_out(file.path, "for looking like labels, with no imagery")
        return False

    sites = _trainable(
        draft, list(zip(places, match_labels(places, masks, polygons, crs), strict=True))
    )
    used = {path for _, found in sites for path in found.paths}
    used |= {layer.path for _, found in sites for layer in found.outlines}
    unused: list[RasterFile | PolygonLayer] = [*masks, *polygons]
    for layer in (layer for layer in unused if layer.path not in used):
        draft.leave_out(layer.path, "as labels that no site takes")
    labelled = any(found.paths for _, found in sites)
    draft.found = _summary(sites, labelled)
    if not labelled:
        draft.remark("Without labels it serves `cube build` and `predict`. Add them to train.")

    draft.put("task", "segmentation")
    with draft.under("data"):
        _write_bands(draft, places[0].takes[0].bands, products and products.sensor)
        lacking = [file.path for file in rasters if file.placed and not file.grid.crs]
        lacking += [layer.path for layer in polygons if not layer.crs]
        used |= {take.path for place, _ in sites for take in place.takes}
        _write_crs(draft, [path for path in lacking if path in used], crs)
        if labelled:
            write_classes(draft, [found for _, found in sites])
        counts = [len(place.dates) for place, _ in sites]
        series = not labelled and min(counts) > 1 and max(counts) > 2
        if series or any(by_pair(*site) for site in sites):
            draft.put("pairs", "consecutive", "Each two neighbouring dates are a sample.")
        _write_sites(draft, sites, labelled)
    return True


def _likely_crs(rasters: Sequence[RasterFile], polygons: Sequence[PolygonLayer]) -> str | None:
    """One of the other files', in which a file that names none comes to lie on one of them."""
    layers: list[tuple[RasterFile | PolygonLayer, str]] = [(one, one.crs) for one in polygons]
    layers += [(file, file.grid.crs) for file in rasters if file.placed]
    if not (lacking := [layer for layer, crs in layers if not crs]):
        return None
    known = shapely.STRtree([layer.footprint(None) for layer, crs in layers if crs])
    for crs, _ in Counter(crs for _, crs in layers if crs).most_common(8):
        if all(len(known.query(layer.footprint(crs), "intersects")) for layer in lacking):
            return crs
    return None


def _trainable(draft: Draft, sites: list[_Site]) -> list[_Site]:
    """One model needs labels everywhere, and the same number of dates unless they are paired."""
    if not (labelled := [site for site in sites if site[1].paths]):
        return sites
    usual = Counter(len(place.takes) for place, _ in labelled).most_common(1)[0][0]
    paired, kept = any(by_pair(*site) for site in labelled), []
    for place, found in sites:
        if not found.paths:
            draft.leave_out(place.name, "as sites without labels, which `predict` can map")
        elif len(place.takes) != usual and not (paired and len(place.dates) > 1):
            draft.leave_out(place.name, f"as sites that do not have {counted(usual, 'date')}")
        else:
            kept.append((place, found))
    return kept


def _summary(sites: Sequence[_Site], labelled: bool) -> str:
    counts = [len(place.takes) for place, _ in sites]
    dates = f"{min(counts)} to " * (min(counts) < max(counts)) + counted(max(counts), "date")
    bands = counted(len(sites[0][0].takes[0].bands), "band")
    labels = "with labels" if labelled else "without labels"
    return f"{counted(len(sites), 'site')} of {dates} and {bands}, {labels}"


def _write_bands(draft: Draft, bands: Sequence[str], sensor: object) -> None:
    if isinstance(sensor, dict):
        level = "Level-1 products: reflectance at the top of the atmosphere, not at the surface."
        with draft.under("sensor", level):
            for key, value in sensor.items():
                draft.put(key, value)
    elif sensor:
        draft.put("sensor", sensor, "Its products are scaled to reflectance, and cloud is masked.")
    rename = (
        "In the files' order. Indices, dNBR and pretrained encoders need to know which is which: "
        "for them, rename these to blue, green, red, nir, swir1 and swir2."
    )
    draft.put("bands", bands, *[rename] * (len(bands) > 1 and "red" not in map(str.lower, bands)))


def _write_crs(draft: Draft, lacking: Sequence[PurePosixPath], crs: str | None) -> None:
    evidence = f"No CRS is named in {listing(lacking, 2)}."
    if lacking and crs:
        named = crs_name(crs) if ":" in crs_name(crs) else crs
        draft.remark(f"Files without a CRS are taken to be in {crs_name(crs)}.")
        draft.put("crs", named, evidence, "Read in this one, they lie on files that name theirs.")
    elif lacking:
        draft.ask("crs", "Which CRS are they in? Write it as EPSG:32722.", evidence)


def _write_sites(draft: Draft, sites: Sequence[_Site], labelled: bool) -> None:
    splits = [split_of(place.takes[0].path.parent) for place, _ in sites]
    told = "The splits follow the folders' names."
    if "train" not in splits or set(splits) == {"train"}:
        splits = [None] * len(sites)
        told = (
            "Without `split`, a site's ground is dealt out to training, validation and test. For "
            "a score to defend, mark whole sites `split: train` and `split: test`."
        )
    orders = {place.order for place, _ in sites if place.order and len(place.takes) > 1}
    if orders:
        draft.remark(f"The order of the images follows {min(orders)}.")
    with draft.under("sites", *[told] * labelled):
        for position, ((place, found), split) in enumerate(zip(sites, splits, strict=True)):
            with draft.item(position):
                draft.put("name", place.name)
                if split:
                    draft.put("split", split)
                _write_images(draft, place)
                write_labels(draft, place, found)


def _write_images(draft: Draft, place: Place) -> None:
    entries = [
        take.patterns if len(take.patterns) > 1 else take.patterns[0] for take in place.takes
    ]
    if place.dates:
        with draft.under("images"):
            for date, entry in zip(place.dates, entries, strict=True):
                draft.put(date, entry)
    elif len(entries) == 1:
        draft.put("images", entries)
    elif place.order:
        draft.put("images", entries, f"Oldest first, by {place.order}.")
    else:
        draft.offer("images", entries, "These show the same ground, and their names tell no order.")
        draft.ask("images", "Which is the oldest? List the dates in order, as in the line above.")
