"""Turns a file of votes into labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dossel.cube.store.folders import Place
from dossel.errors import InputError, listing
from dossel.progress import Progress
from dossel.spelling import look_alikes, plain, spellings, usual
from dossel.tables import NO_VALUE, read_table, replace_rows
from dossel_crowd.consensus import UNKNOWN, Integers, Rule, Votes

COLUMNS = "item", "voter", "vote"
MAX_CLASSES = 20
MAX_MEGABYTES = 200


def aggregate_votes(
    votes: Place,
    out: Place,
    *,
    rule: str = "bayes",
    columns: Sequence[str] = COLUMNS,
    ignore: Sequence[str] = (),
    known: Place | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Write `item,label,confidence` to `out`, and return the same.

    `columns` name the item, the voter and the vote. Votes listed in `ignore` do not count.
    `known` is a table of `item,label` with true answers.
    """
    path, target, shown = Path(votes).expanduser(), Path(out).expanduser(), Progress(show=progress)
    judge, seeds = Rule(rule), Path(known).expanduser() if known else None
    if target.resolve() in [file.resolve() for file in (path, seeds) if file]:
        raise InputError(f"--out is {target}, which is an input. Give another file.")
    if seeds and rule == "interval":
        raise InputError("--known weighs voters, and the interval rule does not. Leave one out.")
    cast = _read_votes(path, columns, ignore, shown)
    classes = spellings(cast["vote"])
    if alike := look_alikes(classes.values()):
        raise InputError(f"{path}: {columns[2]} holds {alike}. Correct one, or --ignore it.")
    if len(classes) > (most := 2 if rule == "interval" else MAX_CLASSES):
        raise InputError(
            f"{path}: {columns[2]} has {len(classes):,} values ({listing(list(classes))}), "
            f"and the {rule} rule takes {most}. Leave some out with --ignore, or check --columns."
        )
    codes = pd.Index(sorted(classes))
    (items, names), (voters, people) = pd.factorize(cast["item"]), pd.factorize(cast["voter"])
    truth = _read_known(seeds, names, codes) if seeds else np.full(len(names), UNKNOWN)
    values = codes.get_indexer(pd.Index(cast["code"]))
    judged = judge.judge(Votes(items, voters, values, truth, len(people), max(len(codes), 2)))
    shares = judged.shares[: len(codes)]
    labels, confidence = codes.map(classes)[shares.argmax(axis=0)], shares.max(axis=0)
    if rule == "interval" and not (sure := judge.is_sure(confidence, judged.counted)).all():
        labels = labels.where(sure, "")
        shown.note(
            f"{(~sure).sum():,} items are not settled by the interval rule, and have no label"
        )
    rows = pd.DataFrame({"item": names, "label": labels, "confidence": confidence.round(4)})
    replace_rows(target, rows)
    counts = [
        f"{count:,} for '{classes[code]}'"
        for code, count in zip(codes, np.bincount(values), strict=True)
    ]
    shown.note(f"Items: {len(names):,}. Voters: {len(people):,}. Votes: {', '.join(counts)}")
    return rows


def _read_votes(
    path: Path, columns: Sequence[str], ignore: Sequence[str], progress: Progress
) -> pd.DataFrame:
    if len({name.lower() for name in columns}) != len(COLUMNS):
        raise InputError(f"--columns is {listing(columns)}. Name the item, the voter and the vote.")
    if path.is_file() and (size := path.stat().st_size / 1e6) > MAX_MEGABYTES:
        raise InputError(f"{path} has {size:,.0f} MB, and {MAX_MEGABYTES} are allowed. Divide it.")
    table = read_table(path, columns, named_by="--columns")
    cast = table.cells[list(columns)].set_axis(list(COLUMNS), axis=1)
    cast = cast.assign(item=_one_spelling(cast["item"]), voter=_one_spelling(cast["voter"]))
    cast["code"] = cast["vote"].map({vote: plain(vote) for vote in cast["vote"].unique()})
    if (blank := cast["code"].isin(NO_VALUE)).any():
        progress.note(f"{blank.sum():,} rows hold no vote, or one such as NA, and are left out")
    cast = cast[~blank & ~cast["code"].isin(list(map(plain, ignore)))]
    for role, column in zip(COLUMNS[:2], columns, strict=False):
        if (blank := cast[role] == "").any():
            raise table.fault(blank.idxmax(), column, "Fill it in, or remove the row")
    if cast.empty:
        raise InputError(f"{path} holds no votes. Give a row for each vote.")
    if (repeated := cast.duplicated(["item", "voter"], keep="last")).any():
        progress.note(f"{repeated.sum():,} votes give way to a later one by the same voter")
    return cast[~repeated]


def _one_spelling(cells: pd.Series) -> pd.Series:
    """Text that differs just by a no-break space or a composed accent takes its first form."""
    first: dict[str, str] = {}
    return cells.map({text: first.setdefault(usual(text), text) for text in cells.unique()})


def _read_known(path: Path, items: pd.Index, classes: pd.Index) -> Integers:
    table, truth = read_table(path, ["item", "label"]), np.full(len(items), UNKNOWN)
    rows, names = table.cells.assign(item=table.cells["item"].map(usual)), items.map(usual)
    rows = rows[rows["item"].isin(names) & (rows["label"] != "")]
    if rows.empty:
        raise InputError(
            f"{path} labels no item of the votes, such as '{items[0]}'. Check --known."
        )
    positions = names.get_indexer(pd.Index(rows["item"]))
    values = classes.get_indexer(pd.Index(rows["label"].map(plain)))
    if (values < 0).any():
        raise table.fault(
            rows.index[values < 0][0], "label", f"Give one of {listing(list(classes))}"
        )
    truth[positions] = values
    if (other := truth[positions] != values).any():
        raise table.fault(rows.index[other][0], "item", "It has two labels. Keep one")
    return truth
