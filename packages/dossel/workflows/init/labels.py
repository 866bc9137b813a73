"""Writes the places' labels, and what their values may mean."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from dossel.errors import listing
from dossel.workflows.init.draft import Draft, counted
from dossel.workflows.init.files import dates_in, words
from dossel.workflows.init.layers import MOST_LABEL_VALUES, PolygonLayer, RasterFile
from dossel.workflows.init.matching import Labels, by_pair
from dossel.workflows.init.takes import Place

_DATE_WORDS = {"date", "year", "day", "data", "ano"}
_ONE_MEANING = {"background": 0, "marked": 1}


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
