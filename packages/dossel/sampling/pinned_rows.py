"""A record of the split that each row has had, so that test rows stay as a table grows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dossel.chips.rows import Rows
from dossel.fingerprints import fingerprint
from dossel.sampling.chip_splits import Deal, in_space, near
from dossel.sampling.splits import Split


def split_table(
    rows: Rows,
    names: Sequence[object],
    deal: Callable[[NDArray[np.object_]], Deal],
    record: Mapping[str, Any] | None,
) -> tuple[Deal, dict[str, Any]]:
    """The deal, and the record to keep. After a `record`, new rows are not dealt to test.

    `names` tell the rows apart, and `deal` takes the splits that are settled.
    """
    keys = np.array([fingerprint(name) for name in names], object)
    past = {split: set((record or {}).get(split.key, ())) for split in Split}
    had = {split: np.array([key in past[split] for key in keys]) for split in Split}
    if record is None:
        dealt = deal(rows.splits)
    else:
        learnt, tested = had[Split.TRAIN] | had[Split.VAL], had[Split.TEST]
        moved = np.where(rows.splits == "test", learnt & ~tested, tested & ~learnt)
        fault = (
            "its split is now '{}', but test rows must stay those of the champion. Put that back, "
            "or start afresh with `dossel run`."
        )
        rows.refuse(moved & (rows.splits != ""), rows.splits, fault)
        inherited = np.select([tested, had[Split.VAL]], ["test", "val"], "train").astype(object)
        given = np.isin(rows.splits, ["val", "test"]) | (learnt & tested & (rows.splits != ""))
        dealt = deal(np.where(given, rows.splits, inherited))
        dealt = _kept_apart(dealt, rows, ~learnt & ~tested, record["distance_km"])
    kept = {split.key: sorted(past[split] | set(keys[dealt.splits == split])) for split in Split}
    return dealt, kept | {"distance_km": dealt.distance_km}


def _kept_apart(dealt: Deal, rows: Rows, new: NDArray[np.bool_], km: float) -> Deal:
    splits = dealt.splits.copy()
    for held in (Split.TEST, Split.VAL) if km and not np.isnan(rows.places).any() else ():
        close = near(in_space(rows.places), (splits == held) & (rows.splits != held.key), km)
        splits[new & close & (splits < held)] = Split.CUT
    return replace(dealt, splits=splits, distance_km=km)
