"""Gives each place its label files, and writes what their values may mean."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import shapely
from shapely.geometry.base import BaseGeometry

from dossel.config.values import parse_period
from dossel.errors import listing
from dossel.workflows.init.draft import Draft, counted
from dossel.workflows.init.files import dates_in, words
from dossel.workflows.init.layers import MOST_LABEL_VALUES, PolygonLayer, RasterFile
from dossel.workflows.init.takes import SAME_GROUND, Place, overlap

_OUTLINE = 0.9
_DATE_WORDS = {"date", "year", "day", "data", "ano"}
_ONE_MEANING = {"background": 0, "marked": 1}


@dataclass(frozen=True)
class Labels:
    """A place's candidates: rasters, or else polygons."""

    rasters: list[RasterFile]
    polygons: list[PolygonLayer]
    outlines: list[PolygonLayer]
    """Single polygons that just fit the imagery."""
    tiled: bool
    """Whether the candidates lie side by side, so that all of them apply."""

    @property
    def paths(self) -> list[PurePosixPath]:
        files: list[RasterFile | PolygonLayer] = [*self.rasters, *self.polygons]
        return [file.path for file in files]


def match_labels(
    places: Sequence[Place],
    rasters: Sequence[RasterFile],
    polygons: Sequence[PolygonLayer],
    crs: str | None,
) -> list[Labels]:
    """By position. A mask that has none goes by its name. All places get the same kind."""
    placed = [file for file in rasters if file.placed]
    grounds = [file.footprint(crs) for file in placed]
    extents = [layer.footprint(crs) for layer in polygons]
    near_rasters, near_polygons = shapely.STRtree(grounds), shapely.STRtree(extents)
    loose: dict[str, list[RasterFile]] = {}
    for file in (file for file in rasters if not file.placed):
        loose.setdefault(_without_role(file.path), []).append(file)

    found = []
    for place in places:
        ground = place.footprint
        over = [i for i in sorted(near_rasters.query(ground)) if _share(ground, grounds[i]) > 0.1]
        over = [i for i in over if overlap(ground, grounds[i]) > SAME_GROUND] or over
        named = (loose.get(_without_role(take.path), []) for take in place.takes if take.file)
        own = [placed[i] for i in over] or next(filter(None, named), [])
        near = sorted(near_polygons.query(ground, "intersects"))
        fit = [i for i in near if polygons[i].count == 1 and overlap(ground, extents[i]) > _OUTLINE]
        shapes = [polygons[i] for i in near if i not in fit]
        parts = [grounds[i] for i in over]
        tiled = bool(parts) and shapely.union_all(parts).area > 0.9 * sum(p.area for p in parts)
        found.append(Labels(own, shapes, [polygons[i] for i in fit], tiled))
    if any(one.rasters for one in found):
        return [Labels(one.rasters, [], one.outlines, one.tiled) for one in found]
    return found


def _share(first: BaseGeometry, second: BaseGeometry) -> float:
    return first.intersection(second).area / (min(first.area, second.area) or 1)


def _without_role(path: PurePosixPath) -> str:
    name = path.stem.lower()
    for role in "image", "img", "label", "mask":
        name = name.replace(role, "")
    return name.strip("_-. ")


def write_classes(draft: Draft, found: Sequence[Labels]) -> None:
    rasters = list({file.path: file for one in found for file in one.rasters}.values())
    rename = "Rename the classes as you like."
    if rasters and all(map(_is_loss_year, rasters)):
        return draft.put("classes", ["forest", "loss"], "The labels are Global Forest Change's.")
    if rasters:
        values = sum((file.values or Counter() for file in rasters), Counter[float]())
        evidence = _value_shares(values, {file.nodata for file in rasters})
        marks = values.keys() - {0}
        if marks in ({1}, {255}) and values[0] > values.total() / 2 and not _tagged(rasters, marks):
            taken = "0, the commonest label value, is taken for the background."
            draft.remark(taken)
            classes = _ONE_MEANING | {"marked": int(marks.pop())}
            return draft.put("classes", classes, evidence, f"{taken} {rename}")
    else:
        layers = {layer.path: layer for one in found for layer in one.polygons}
        if not any(map(_class_columns, layers.values())):
            meaning = f"The first is outside the polygons, and the second inside. {rename}"
            return draft.put("classes", list(_ONE_MEANING), meaning)
        evidence = (
            "These are values of the polygons' `attribute`. If you remove that key, write "
            "`classes: [background, marked]`."
        )
    unlisted = f"Values that no class lists are ignored. {rename} Add more if you need them."
    with draft.under("classes", evidence, unlisted):
        draft.ask("background", "Which label values are the background? Give one, or a [list].")
        draft.ask("marked", "Which label values are the class to map?")
    return None


def _tagged(rasters: Sequence[RasterFile], values: set[float]) -> bool:
    return any(file.nodata in values for file in rasters)


def _value_shares(values: Counter[float], tags: set[float | None]) -> str:
    def told(value: float) -> str:
        share = values[value] / values.total()
        tag = value in tags or any(math.isnan(value) and math.isnan(t or 0) for t in tags)
        spelt = f"{value:.0f}" if value % 1 == 0 and abs(value) < 1e15 else repr(value)
        amount = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
        return f"{spelt} ({amount}{', the nodata tag' * tag})"

    shares = listing([told(value) for value in sorted(values)], MOST_LABEL_VALUES)
    return f"A sample of the labels' pixels holds {shares}."


def _is_loss_year(file: RasterFile) -> bool:
    return "lossyear" in words(file.path.stem)


def _varying(layer: PolygonLayer) -> dict[str, list[object]]:
    columns = {column: layer.file.values(column) for column in layer.file.columns}
    return {name: values for name, values in columns.items() if len(values) > 1}


def _date_columns(layer: PolygonLayer) -> dict[str, list[object]]:
    return {name: some for name, some in _varying(layer).items() if _DATE_WORDS & set(words(name))}


def _class_columns(layer: PolygonLayer) -> dict[str, list[object]]:
    """Those that may tell kinds of polygon apart."""
    dated = _date_columns(layer)
    others = {name: some for name, some in _varying(layer).items() if name not in dated}
    return {name: some for name, some in others.items() if len(some) <= MOST_LABEL_VALUES}


def by_pair(place: Place, labels: Labels) -> dict[str, list[str]]:
    """Dated label files, each under the first image that is not older. Empty if any is undated."""
    pairs: dict[str, list[str]] = {}
    for path in labels.paths if len(place.dates) > 2 and len(labels.paths) > 1 else ():
        if not (dates := dates_in(path)):
            return {}
        start = parse_period(dates[-1]).first
        later = (date for date in place.dates if parse_period(date).last >= start)
        if (date := next(later, place.dates[0])) != place.dates[0]:
            pairs.setdefault(date, []).append(str(path))
    return dict(sorted(pairs.items()))


def write_labels(draft: Draft, place: Place, labels: Labels) -> None:
    for layer in labels.outlines:
        draft.offer(
            "area", str(layer.path), "This polygon just fits the imagery, so it is no label."
        )
    paths = list(map(str, labels.paths))
    if pairs := by_pair(place, labels):
        _write_pairs(draft, pairs)
    elif len(paths) > 1 and not labels.tiled:
        question = "Which of these files are the labels? Give one, or a [list] to unite."
        draft.ask("labels", question, f"Over this site lie {listing(paths, 40)}.")
    elif labels.polygons:
        _write_polygons(draft, place, labels.polygons[0])
    elif labels.rasters and not labels.rasters[0].placed:
        _write_mask(draft, place, labels.rasters[0])
    elif labels.rasters and all(map(_is_loss_year, labels.rasters)):
        with draft.under("labels"):
            draft.put("gfc", paths)
            if not place.dates:
                draft.ask("period", "Which years of loss do the images show? As in 2018/2020.")
    elif paths:
        draft.put("labels", paths if len(paths) > 1 else paths[0])


def _write_pairs(draft: Draft, pairs: dict[str, list[str]]) -> None:
    exact = (dates_in(PurePosixPath(path))[-1] == d for d, some in pairs.items() for path in some)
    if all(exact):
        with draft.under("labels", "Each has the date of an image, and marks the change up to it."):
            for date, paths in pairs.items():
                draft.put(date, paths)
        return
    draft.ask(
        "labels",
        "Which files mark the change up to each date? Drop the `images` that you do not need.",
        "The label files' dates are not those of the images. The lines below put each file under "
        "the first image that is not older. That is right only if a pair's files hold all of its "
        "change, and nothing else.",
    )
    with draft.indented():
        for date, paths in pairs.items():
            draft.offer(date, paths)


def _write_polygons(draft: Draft, place: Place, layer: PolygonLayer) -> None:
    evidence = (
        f"The file has {counted(layer.count, 'shape')}. Ground outside them counts as background, "
        "so if only a part of the imagery was surveyed, give the site an `area`."
    )
    kinds, dates = _class_columns(layer), _date_columns(layer)
    if not (kinds or dates):
        draft.put("labels", str(layer.path), evidence)
        return
    with draft.under("labels", evidence):
        draft.put("file", str(layer.path))
        if kinds:
            question = "Which column holds the class? Remove this key if all mark the same thing."
            draft.ask("attribute", question, *_told(kinds))
        if dates:
            question = "Which column dates the polygons? Remove this key if all of them count."
            draft.ask("date", question, *_told(dates))
        if dates and not place.dates:
            draft.offer("period", "2018/2020", "With `date`, say which time the images span.")


def _told(columns: dict[str, list[object]]) -> list[str]:
    return [f"{name} holds {listing(values, 8)}." for name, values in list(columns.items())[:12]]


def _write_mask(draft: Draft, place: Place, mask: RasterFile) -> None:
    image = place.takes[0].file
    assert image
    if mask.grid.box == image.grid.box:
        told = "It has no position, and is laid on the image of its name and size."
        draft.put("labels", str(mask.path), told)
        return
    sizes = ("{} x {}".format(*file.grid.box.shape) for file in (mask, image))
    draft.ask(
        "labels",
        "Crop or georeference the mask and give that file, or remove this site.",
        "{} has no position, and is {} pixels where its image is {}.".format(mask.path, *sizes),
    )
