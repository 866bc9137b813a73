"""The GeoPackage of alerts. It also records which dates are mapped, so the two change as one."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from dossel.cube.ground import LON_LAT
from dossel.cube.store.folders import DiskFolder, storage_faults
from dossel.cube.vectors import Shapes, append_polygons
from dossel.errors import InputError
from dossel.fingerprints import fingerprint

FORMAT_VERSION = 1
FILE = "alerts.gpkg"
DETECTED, CONFIRMED, REJECTED = STATUSES = "detected", "confirmed", "rejected"
_TEXT = [
    *("id", "status", "decided_by", "second_look", "site", "region", "class"),
    *("last_clear", "detected", "driver"),
]
_NUMBERS = "area_ha", "confidence", "driver_confidence"
_KEY = "DOSSEL"


def _no_rows() -> pd.DataFrame:
    return pd.DataFrame(columns=[*_TEXT, *_NUMBERS]).astype(dict.fromkeys(_NUMBERS, float))


@dataclass
class Ledger:
    path: Path
    rows: pd.DataFrame = field(default_factory=_no_rows)
    """With any columns that the user has added. Absent text is empty."""
    shapes: Shapes = field(default_factory=lambda: np.empty(0, object))
    """In longitude and latitude."""
    mapped: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each `site/date`."""
    _saved: str = ""

    @classmethod
    def open(cls, path: Path) -> Self:
        if not path.exists():
            return cls(path)
        try:
            if len(layers := pyogrio.list_layers(path)) > 1:
                raise InputError(
                    f"{path} has the layers {', '.join(layers[:, 0])}, and all but the alerts "
                    "would be lost. Move them to a file of their own."
                )
            record = json.loads(pyogrio.read_info(path)["layer_metadata"][_KEY])
            if (version := record["format_version"]) > FORMAT_VERSION:
                raise InputError(f"{path} has alerts format {version}. Upgrade Dossel.")
            header, _, shapes, values = pyogrio.raw.read(path)
            rows = pd.DataFrame(dict(zip(header["fields"], values, strict=True)))
            rows[_TEXT] = rows[_TEXT].astype(object).fillna("")
        except (DataSourceError, DataLayerError, KeyError, TypeError):
            raise InputError(
                f"{path} is damaged, or holds other data than Dossel's alerts. Restore it, or give "
                "another --out."
            ) from None
        ledger = cls(path, rows, shapely.from_wkb(shapes), record["mapped"])
        ledger._saved = ledger.digest
        return ledger

    @property
    def digest(self) -> str:
        return fingerprint([self.rows[[*_TEXT, *_NUMBERS]].to_csv(index=False), self.mapped])

    def add(self, rows: pd.DataFrame, shapes: Shapes) -> None:
        """An id follows from the date and the ground, so a repeated detection gets the same one."""
        dated = zip(rows["detected"], shapely.to_wkb(shapes, hex=True), strict=True)
        ids = [f"{day}-{fingerprint(shape)[:10]}" for day, shape in dated]
        rows = rows.assign(id=ids, status=DETECTED).reindex(columns=self.rows.columns)
        rows[_TEXT] = rows[_TEXT].astype(object).fillna("")
        new = ~rows["id"].isin(self.rows["id"]).to_numpy()
        parts = [self.rows, rows[new]] if len(self.rows) else [rows[new]]
        self.rows = pd.concat(parts, ignore_index=True)
        self.shapes = np.concatenate([self.shapes, shapes[new]])

    def save(self) -> None:
        if (digest := self.digest) == self._saved:
            return
        if self.path.with_name(f"{self.path.name}-wal").exists():
            raise InputError(f"{self.path} is being edited in another program. Close it there.")
        draft = self.path.parent / ".dossel" / self.path.name
        record = json.dumps({"format_version": FORMAT_VERSION, "mapped": self.mapped})
        with storage_faults("write to", DiskFolder(self.path.parent)):
            draft.unlink(missing_ok=True)
            append_polygons(draft, self.shapes, self.rows, LON_LAT, {_KEY: record})
            draft.replace(self.path)
        self._saved = digest
