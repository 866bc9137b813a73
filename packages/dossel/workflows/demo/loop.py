"""The demo's second half: drivers, monitoring and a crowd, all on simulated data."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from affine import Affine
from numpy.typing import NDArray
from ruamel.yaml import YAML
from scipy import ndimage

from dossel.alerts.ledger import Ledger
from dossel.cube.grid import Grid
from dossel.cube.ground import LON_LAT, covered, reprojected
from dossel.progress import Progress
from dossel.workflows.demo.landscape import CRS, FOREST, NEW_CLEARING, Land, write_bands
from dossel.workflows.monitor import Monitored, monitor
from dossel.workflows.run import run
from dossel_crowd.campaign import open_campaign
from dossel_crowd.chips import chip_table
from dossel_crowd.settling import settle
from dossel_crowd.sheets import Dealer, Sheet

_BANDS = ["blue", "green", "red", "nir", "swir1", "swir2"]
_DRIVERS = "smallholding", "large field"
_DATES = "2024-07-22", "2024-11-10", "2025-03-05", "2025-07-25"
_CHIP, _FIELDS, _TRAINING_LANDS = 48, 24, 2
_WATCHED_PLACE = 3
_VOLUNTEERS, _VISITS, _SLIPS = 7, 3, 0.08


def demo_loop(out: Path, *, progress: bool = True) -> Monitored:
    """Goes on from the demo's model in `out`. The alerts go to `out/monitor`."""
    note, folder = Progress(show=progress).note, out / "simulated"
    note("\nTraining a model of drivers on simulated chips")
    run(_write_drivers(folder / "drivers"), out / "drivers", progress=progress)

    land, since = _write_scenes(folder / "watched")
    note("\nMonitoring a simulated area, of which three dates have come")
    first = monitor(_write_watch(out, _DATES[:-1]), out / "monitor", progress=progress)
    if first.campaign:
        note(f"\n{_VOLUNTEERS} simulated volunteers answer the doubtful alerts")
        _vote(first.campaign, _truths(Ledger.open(first.alerts), land, since))
    note("\nMonitoring again, with the votes and a fourth date")
    return monitor(_write_watch(out, _DATES), out / "monitor", progress=progress)


def _clearings(land: Land, rng: np.random.Generator) -> NDArray[np.int64]:
    """0 for none, and otherwise the driver's position from 1."""
    drivers: NDArray[np.int64] = (land.labels == NEW_CLEARING).astype(np.int64)
    for top, left in rng.integers(40, len(drivers) - 70, (_FIELDS, 2)):
        field = slice(top, top + rng.integers(20, 32)), slice(left, left + rng.integers(20, 32))
        drivers[field][(land.labels[field] == FOREST) & ~land.river[field]] = 2
    return drivers


def _write_drivers(folder: Path) -> Path:
    rows: list[dict[str, object]] = []
    for number in range(_TRAINING_LANDS):
        land = Land.of(rng := np.random.default_rng(10 + number), 10 + number)
        drivers = _clearings(land, rng)
        stored, _ = land.scene(rng, drivers > 0)
        for position, driver in enumerate(_DRIVERS, start=1):
            inner = np.argwhere(ndimage.binary_erosion(drivers == position, iterations=2))
            corners = np.clip(rng.choice(inner, 100) - _CHIP // 2, 0, len(drivers) - _CHIP)
            for top, left in corners:
                chip = stored[:, top : top + _CHIP, left : left + _CHIP]
                if chip.any():
                    place = land.transform @ Affine.translation(left, top)
                    write_bands(folder / f"{len(rows)}.tif", chip, place)
                    split = "train" if number or left < len(drivers) // 2 else "val"
                    rows.append({"chip": len(rows), "driver": driver, "split": split})
    pd.DataFrame(rows).to_csv(folder / "chips.csv", index=False)
    data = {"table": "chips.csv", "image": "{chip}.tif", "label": "driver", "split": "split"}
    pipeline = {"name": "demo-drivers", "task": "classification", "data": data | {"bands": _BANDS}}
    model = {"name": "resnet10t", "pretrained": False}
    YAML().dump(pipeline | {"model": model}, folder / "pipeline.yaml")
    return folder / "pipeline.yaml"


def _write_scenes(folder: Path) -> tuple[Land, NDArray[np.int64]]:
    """Also returns the date from which each pixel is cleared, or 0 if it never is."""
    land = Land.of(rng := np.random.default_rng(20), _WATCHED_PLACE)
    patches, count = ndimage.label(_clearings(land, rng) > 0)
    since = np.where(patches > 0, rng.integers(1, len(_DATES), count + 1)[patches], 0)
    for time, day in enumerate(_DATES):
        stored, hidden = land.scene(rng, (since > 0) & (since <= time))
        # The mask misses the clouds' rims, as real ones do, which raises false alerts.
        stored *= ~ndimage.binary_erosion(hidden, iterations=3)
        write_bands(folder / f"{day}.tif", stored, land.transform)
    return land, since


def _write_watch(out: Path, dates: tuple[str, ...]) -> Path:
    site = {"name": "watched", "images": {day: f"simulated/watched/{day}.tif" for day in dates}}
    regions = {"file": "simulated/districts.gpkg", "attribute": "name"}
    pipeline = {
        "name": "demo-simulated-area",
        "task": "segmentation",
        "data": {"bands": _BANDS, "regions": regions, "sites": [site]},
        "monitor": {"change": "model", "drivers": "drivers/model"},
    }
    YAML().dump(pipeline | {"root": ".."}, path := out / "simulated" / "monitor.yaml")
    return path


def _truths(ledger: Ledger, land: Land, since: NDArray[np.int64]) -> dict[str, bool]:
    grid = Grid(CRS, land.transform, *since.shape)
    grounds = (covered(reprojected(shape, LON_LAT, CRS), grid) for shape in ledger.shapes)
    shares = ((since[ground] > 0).mean() for ground in grounds)
    return {name: bool(share > 0.5) for name, share in zip(ledger.rows["id"], shares, strict=True)}


def _vote(folder: Path, truths: Mapping[str, bool]) -> None:
    rng = np.random.default_rng(0)
    with open_campaign(folder) as campaign:
        dealer, ids = Dealer(campaign), chip_table(campaign).set_index("number")["id"]
        for key in [f"simulated volunteer {number}" for number in range(_VOLUNTEERS)] * _VISITS:
            sheet: Sheet = dealer.current(key) or dealer.enrol(key)
            while asked := [cell.chip for cell in sheet.cells if cell and cell.asked]:
                marked = [chip for chip in asked if truths[ids[chip]] != (rng.random() < _SLIPS)]
                _, sheet = dealer.answer(key, sheet.number, marked)
            settle(campaign)  # as the server does meanwhile. It may open chips again
