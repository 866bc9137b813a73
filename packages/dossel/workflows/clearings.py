"""Turns maps into polygons."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from dossel.config import defaults
from dossel.cube import vectors
from dossel.cube.grid import Grid
from dossel.cube.ground import LON_LAT, covering_box
from dossel.cube.rasters import Raster, inspect_raster
from dossel.cube.store.folders import DiskFolder, Place, storage_faults
from dossel.cube.vectors import VectorFile, append_polygons
from dossel.errors import InputError
from dossel.inference.clearings import ClearingFinder, marked
from dossel.inference.results import open_maps
from dossel.progress import Progress
from dossel.report.examples import clearing_picture
from dossel.workflows.common.workspace import disk_folder

_MOST_DRAWN = 5000
_LOOKS_ACROSS, _NEARLY_ALL = 256, 0.98
_COLUMNS = "site", "class", "area_ha", "confidence", "first_date", "last_date", "region"
_NO_ROWS = pd.DataFrame(columns=_COLUMNS).astype({"area_ha": float, "confidence": float})


def find_clearings(
    maps: Place,
    out: Place,
    *,
    min_ha: float = defaults.MIN_HA,
    known: Place | Sequence[Place] = (),
    progress: bool = True,
) -> Path:
    """Write the polygons of all classes but the background to `out`, a .gpkg or .geojson file.

    `maps` is the output folder of `run` or `predict`, or one GeoTIFF. `known` are polygons, or
    rasters above zero, of clearings to leave out. A picture goes beside the file.
    """
    path, shown = disk_folder(out).path, Progress(show=progress)
    known = [known] if isinstance(known, str | os.PathLike) else known
    sources = [Path(source).expanduser().absolute() for source in known]
    if path.suffix.lower() not in (".gpkg", ".geojson") or path.resolve() in map(
        Path.resolve, sources
    ):
        raise InputError(f"--out is {path}. Give a .gpkg or .geojson file that is not an input.")
    if not 0 <= min_ha < np.inf:
        raise InputError(f"--min-ha is {min_ha}. Give 0 or more hectares.")
    if path.exists() and not _holds_clearings(path):
        raise InputError(f"{path} holds other data, which would be lost. Give another --out.")
    saved = open_maps(Path(maps).expanduser())
    earlier = [
        open_known(source, [one.grid for one in saved.maps], "--known") for source in sources
    ]
    finders = [ClearingFinder(one, saved.classes, earlier) for one in saved.apart()]
    with storage_faults("write to", DiskFolder(path.parent)):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".dossel-") as folder:
            draft = Path(folder, f"{path.stem}.gpkg")
            largest, sizes = np.empty(0, object), [np.empty(0)]
            for found in (found for finder in finders for found in finder.find(min_ha, shown)):
                append_polygons(draft, found.shapes, found.rows, LON_LAT)
                largest = np.concatenate([largest, found.shapes])
                largest = largest[np.argsort(-shapely.area(largest))[:_MOST_DRAWN]]
                sizes.append(found.rows["area_ha"].to_numpy())
            if not draft.exists():
                append_polygons(draft, np.empty(0, object), _NO_ROWS, LON_LAT)
            vectors.convert(draft, draft.with_suffix(path.suffix.lower())).replace(path)
        hectares, picture = np.concatenate(sizes), path.with_name(f"{path.name}.jpg")
        picture.write_bytes(clearing_picture(largest, hectares).content)
    shown.note(f"{len(hectares):,} polygons of {hectares.sum():,.1f} ha. Picture: {picture}")
    return path


def _holds_clearings(path: Path) -> bool:
    try:
        return VectorFile(path, None, None, "--out").columns in (list(_COLUMNS), [])
    except InputError:
        return False


def open_known(path: Path, grids: Sequence[Grid], key: str) -> Raster | VectorFile:
    source: Raster | VectorFile
    if path.suffix.lower() in vectors.SUFFIXES:
        source = VectorFile(path, None, None, key)
        under = [grid for grid in grids if source.reaches(grid)]
    else:
        source = inspect_raster(path, None)
        under = [grid for grid in grids if covering_box(source.grid, grid)]
        coarse = (grid.coarsened(max(max(grid.box.shape) // _LOOKS_ACROSS, 1)) for grid in under)
        if under and all(
            marked(source, grid, thinned=True).mean() > _NEARLY_ALL for grid in coarse
        ):
            raise InputError(
                f"{key}: {path} is above zero nearly everywhere, so nothing could be new. Give a "
                "raster in which forest is 0, or polygons."
            )
    if not under:
        raise InputError(f"{key}: {path} lies over none of the maps. Check the file and its CRS.")
    return source
