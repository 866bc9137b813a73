"""The GeoPackage of alerts. It also records which dates are mapped, so the two change as one."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from dossel.cube.store.folders import DiskFolder, storage_faults
from dossel.cube.vectors import Shapes
from dossel.errors import InputError
from dossel.fingerprints import fingerprint

FORMAT_VERSION = 1
FILE = "alerts.gpkg"
DETECTED, CONFIRMED, REJECTED = STATUSES = "detected", "confirmed", "rejected"
_TEXT = [
    *("id", "status", "decided_by", "second_look", "looked", "site", "region", "class"),
    *("last_clear", "detected", "driver"),
]
_NUMBERS = "area_ha", "counted_ha", "confidence", "driver_confidence"
_KEY = "DOSSEL"


def _typed(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.astype(dict.fromkeys(_TEXT, object) | dict.fromkeys(_NUMBERS, float))
    return rows.fillna(dict.fromkeys(_TEXT, ""))


def _no_rows() -> pd.DataFrame:
    return _typed(pd.DataFrame(columns=[*_TEXT, *_NUMBERS]))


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
            header, table = pyogrio.read_arrow(path)
            rows = table.to_pandas(types_mapper=pd.ArrowDtype)  # keeps the types of users' columns
            shapes = rows.pop(header["geometry_name"]).to_numpy(object)
            rows = _typed(rows)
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
        rows = _typed(rows.assign(id=ids, status=DETECTED).reindex(columns=[*_TEXT, *_NUMBERS]))
        new = ~rows["id"].isin(self.rows["id"]).to_numpy()
        self.rows = pd.concat([self.rows, rows[new]], ignore_index=True)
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
            pyogrio.write_arrow(
                self._table(),
                draft,
                geometry_name="geom",
                geometry_type="MultiPolygon",
                crs="EPSG:4326",
                layer_metadata={_KEY: record},
            )
            draft.replace(self.path)
        self._saved = digest

    def _table(self) -> pa.Table:
        rows = self.rows.astype(dict.fromkeys(_TEXT, pd.ArrowDtype(pa.string())))
        shapes = [shapely.MultiPolygon(list(shapely.get_parts(shape))).wkb for shape in self.shapes]
        table = pa.Table.from_pandas(rows, preserve_index=False)
        return table.append_column("geom", pa.array(shapes, pa.binary()))
