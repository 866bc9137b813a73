"""Takes a table of chips through a run's own steps, up to where a model would be made."""

import textwrap
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dossel.config.chips import ChipPipeline
from dossel.cube.store.folders import Folder
from dossel.errors import listing
from dossel.progress import Progress
from dossel.report.check import Inspection
from dossel.report.chips import Example, gallery, label_counts
from dossel.report.drawing import style
from dossel.sampling.splits import Split
from dossel.workflows.chip_models.scoring import ChipSet
from dossel.workflows.chip_models.stages import examine_chips
from dossel.workflows.chip_models.stores import decoded
from dossel.workflows.chip_models.study import split_facts, split_notes
from dossel.workflows.chip_models.table import Table, read_table
from dossel.workflows.common.compute import Workers
from dossel.workflows.common.stages import Setting
from dossel.workflows.common.workspace import open_workspace

MOST_DECODED = 1000
_SIDE = 128
_MOST_EXAMPLES = 24


def look_at_chips(
    pipeline: ChipPipeline, home: Folder, scratch: Folder, whole: bool, progress: Progress
) -> Inspection:
    workers = Workers(pipeline.compute.workers or 1, False, pipeline.compute)
    setting = Setting(home, workers, progress)
    examined = examine_chips(pipeline, setting) if pipeline.data.label else None
    table = examined.table if examined else read_table(pipeline, progress, None)
    count = len(table.rows)
    read = np.zeros(count, bool)
    read[np.linspace(0, count - 1, count if whole else MOST_DECODED).round().astype(int)] = True
    sample = _decoded(table, read, scratch, replace(setting, workers=workers.alone()))
    kept = ~read
    kept[np.flatnonzero(read)[sample.positions]] = True  # blank images may be skipped
    chips = ChipSet.of(table.rows, table.targets, None, skip=False)[kept]

    facts, counts, share = _facts(table, chips), {}, float(read.mean()) if table.imagery else 1
    classes, marks = table.targets.classes, chips.targets.marks
    notes = ["There is no data.label, so this serves `predict`, and not `run`."]
    if examined:
        deal, _ = examined.deal(chips)
        facts |= split_facts(deal)
        notes = split_notes(pipeline, examined.choice, chips, deal, table.images[chips.positions])
        for split in Split:
            own = marks[deal.splits == split].sum(axis=0).tolist()
            counts[split.key] = dict(zip(classes, own, strict=True))
            if any(own):
                ranked = sorted(counts[split.key].items(), key=lambda entry: -entry[1])
                facts[f"In {split.key}"] = listing([f"{name} ({n:,})" for name, n in ranked], 20)
    if share < 1:
        notes.append(f"{read.sum():,} of {count:,} rows' images were read. --whole reads all.")
    with style():
        pictures = {}
        if table.imagery:
            pictures["Examples"] = gallery(_examples(sample), table.imagery.first.bands)
        if examined:
            pictures["Labels"] = label_counts(marks, classes, pipeline.task == "tagging")
    return Inspection(facts, {}, counts, share, notes, pictures)


def _decoded(table: Table, read: NDArray[np.bool_], scratch: Folder, setting: Setting) -> ChipSet:
    rows, imagery = table.rows[read], table.imagery
    if not imagery:
        return ChipSet.of(rows, table.targets[read], None, skip=False)
    series = [imagery.series[row] for row in np.flatnonzero(read)]
    some = replace(imagery, rows=rows, series=series)
    table = replace(table, rows=rows, targets=table.targets[read], imagery=some)
    with open_workspace(scratch) as workspace:
        return decoded(table, imagery.first.bands, imagery.dates, _SIDE, workspace, setting)


def _facts(table: Table, chips: ChipSet) -> dict[str, str]:
    rows, facts = chips.rows, {"Chips": f"{len(chips.rows):,}"}
    if imagery := table.imagery:
        first = imagery.first
        height, width = first.valid.shape[1:]
        across = f", {first.metres / 1000:.3g} km across" if first.metres else ""
        facts["First image"] = f"{height} x {width} pixels of {first.values.dtype}{across}"
        facts |= {"Bands": listing(first.bands, 20), "Dates": str(imagery.dates)}
    if not np.isnan(rows.places).any():
        (south, west), (north, east) = rows.places.min(axis=0), rows.places.max(axis=0)
        facts["Place"] = f"longitude {west:.3f} to {east:.3f}, latitude {south:.3f} to {north:.3f}"
    if regions := sorted(set(rows.regions) - {""}):
        facts["Regions"] = listing(regions)
    if len(rows.features.columns):
        facts["Features"] = listing(list(rows.features.columns))
    return facts


def _examples(chips: ChipSet) -> list[Example]:
    """Classes take turns, so that rare ones show too."""
    assert chips.array
    marks, chosen = chips.targets.marks, dict[int, None]()
    members = [np.flatnonzero(column) for column in marks.T] or [np.arange(len(marks))]
    for turn in range(_MOST_EXAMPLES):
        chosen |= dict.fromkeys(int(rows[turn]) for rows in members if turn < len(rows))
    examples = []
    for row in sorted(list(chosen)[:_MOST_EXAMPLES], key=lambda row: chips.rows.labels[row]):
        pixels = chips.array.read(chips.positions[[row]])[0][chips.present[row]][-1]
        names = ", ".join(np.array(chips.targets.classes, object)[marks[row]])
        caption = textwrap.fill(names, 30, max_lines=3, placeholder=" ...")
        examples.append(Example(pixels, None, caption, chips.rows.origins[row].rpartition("/")[2]))
    return examples
