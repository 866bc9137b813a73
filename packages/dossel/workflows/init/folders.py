"""Writes a table and a pipeline for chips that are sorted into a folder for each class."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

import pandas as pd
import shapely

from dossel.errors import listing
from dossel.tables import as_csv
from dossel.workflows.init.draft import Draft, counted
from dossel.workflows.init.files import (
    CHIPS,
    FEWEST_CHIPS,
    RASTERS,
    speaks_of_labels,
    split_of,
    with_suffix,
)
from dossel.workflows.init.layers import SHAPES, read_raster
from dossel.workflows.init.takes import SAME_GROUND, overlap

_FEWEST_IN_CLASS = 5  # on average
_LARGEST_PLACED_CHIP = 512
_OF_SITES = SHAPES | set(RASTERS) - set(CHIPS)


def draft_folders(draft: Draft, files: Sequence[PurePosixPath]) -> bool:
    """Return whether the images look sorted so. Any sign of masks or polygons speaks against it."""
    images = with_suffix(files, *CHIPS)
    if any(map(speaks_of_labels, images)) or with_suffix(files, *_OF_SITES):
        return False
    classes = _by_class(images)
    labels = {image: name for name, members in classes.items() for image in members}
    if len(classes) < 2 or len(labels) < _FEWEST_IN_CLASS * len(classes):
        return False
    strays = [image for image in images if image not in labels]
    sample = [image for members in classes.values() for image in members[:2]]
    if not _are_chips(draft, sample + strays[:FEWEST_CHIPS]):
        return False
    for image in strays:
        draft.leave_out(image, "for lying in no class's folder")

    # The dot keeps a path from starting like a formula.
    cells = [(f"./{image}", name, split_of(image.parent)) for image, name in labels.items()]
    rows = pd.DataFrame(cells, columns=["image", "label", "split"])
    has_splits = rows["split"].nunique() > 1
    draft.table = as_csv(rows if has_splits else rows.drop(columns="split"))
    draft.found = f"{counted(len(rows), 'chip')} in {counted(len(classes), 'folder')}"
    draft.remark(f"Each folder is taken for a class: {listing(sorted(classes))}.")
    draft.remark(f"The chips are listed in {draft.table_path}.")
    draft.put("task", "classification")
    with draft.under("data"):
        beside = draft.table_path.parent == draft.root
        draft.put("table", draft.table_path.name if beside else str(draft.table_path))
        draft.put("image", "{image}")
        draft.put("label", "label")
        if has_splits:
            draft.put("split", "split", "The splits follow the folders' names.")
    return True


def _by_class(images: Sequence[PurePosixPath]) -> dict[str, list[PurePosixPath]]:
    """The class is the first folder in which their paths differ, those of splits aside."""
    folders = {
        image: PurePosixPath(*parts)
        for image in images
        if (parts := [part for part in image.parent.parts if not split_of(part)])
    }
    shared = len(PurePosixPath(os.path.commonpath(set(folders.values()) or [""])).parts)
    classes = defaultdict(list)
    for image, folder in folders.items():
        if len(folder.parts) > shared:
            classes[folder.parts[shared]].append(image)
    return classes


def _are_chips(draft: Draft, paths: Sequence[PurePosixPath]) -> bool:
    """Scenes are large, labels have few values, and bands and dates lie on one another."""
    files = [file for path in paths if (file := read_raster(draft.root, path))]
    placed = [file for file in files if file.placed]
    large = any(max(file.grid.box.shape) > _LARGEST_PLACED_CHIP for file in placed)
    if large or any(file.values for file in files):
        return False
    grounds = [file.footprint(None) for file in placed]
    pairs = shapely.STRtree(grounds).query(grounds).T if grounds else ()
    return not any(a != b and overlap(grounds[a], grounds[b]) > SAME_GROUND for a, b in pairs)
