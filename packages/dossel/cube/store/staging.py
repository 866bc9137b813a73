"""Updates a cube so that readers see the old one, the new one, or for a moment none.

New and changed parts are written beside the cube, piece by piece. Publishing moves them in, and
writes the root file last. A journal lets the next command finish a publication that was cut short.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from dossel.cube.grid import Box
from dossel.cube.store.folders import Folder, storage_faults
from dossel.cube.store.layout import Cube
from dossel.cube.store.record import (
    ROOT,
    Record,
    cube_of,
    damaged_parts,
    make_record,
    metadata_files,
    part_sizes,
    read_record,
)
from dossel.errors import InputError

_JOURNAL = "journal.json"
_MARKERS = ".written"


@dataclass(frozen=True)
class Update:
    cube: Cube
    """As it will be. It can be read before it is published."""
    before: Record | None
    written: frozenset[str]
    """The markers of pieces that an earlier try finished."""

    @property
    def needed(self) -> bool:
        """Parts may also just be dropped."""
        old = self.before["parts"] if self.before else {}
        regrouped = self.before is not None and self.before["paired"] != self.cube.paired
        return bool(self.cube.staged) or len(old) != len(self.cube.parts) or regrouped


def start_update(cube: Cube, staging: Folder) -> Update:
    """Find what the published cube lacks, and what of that an earlier try has written."""
    with storage_faults("write to", staging):
        if journal := staging.read(_JOURNAL):
            _carry_out(json.loads(journal), staging, set(staging.sizes()), cube.folder)
        before = _published_record(cube.folder)
        kept = set()
        if before:
            sound = set(before["parts"]) - set(damaged_parts(before, cube.folder))
            kept = {p for p in sound if before["parts"][p]["fingerprint"] == cube.parts.get(p)}
        cube = replace(cube, staging=staging, staged=frozenset(cube.parts) - kept)

        files = staging.sizes()
        markers = {key for key in files if key.startswith(_MARKERS)}
        current = {_marker_folder(cube, part): part for part in cube.staged}
        written = {key for key in markers if key.rpartition("/")[0] in current}
        resumed = {current[key.rpartition("/")[0]] for key in written}
        staging.remove(sorted(markers - written))  # first, so that no marker outlives its shards
        staging.remove([key for key in files.keys() - markers if cube.part_of(key) not in resumed])
    return Update(cube, before, frozenset(written))


def _published_record(folder: Folder) -> Record | None:
    with suppress(InputError):
        return read_record(folder)
    if folder.sizes() or folder.read(ROOT):
        raise InputError(
            f"{folder} is no cube of this Dossel, and is in the way of a result. "
            "Move it, or give another --out."
        )
    return None


def _marker_folder(cube: Cube, part: str) -> str:
    return f"{_MARKERS}/{part}-{cube.parts[part]}"


def marker(cube: Cube, part: str, box: Box) -> str:
    return f"{_marker_folder(cube, part)}/{'-'.join(map(str, box))}"


def mark_written(cube: Cube, part: str, box: Box, note: object) -> None:
    with storage_faults("write to", cube.home(part)):
        cube.home(part).write(marker(cube, part, box), json.dumps(note).encode())


def read_marker(cube: Cube, part: str, box: Box) -> Any:
    with storage_faults("read", cube.home(part)):
        content = cube.home(part).read(marker(cube, part, box))
    if content is None:
        raise InputError(
            f"What the workers wrote to {cube.home(part)} cannot be seen from here. Give an --out "
            "on S3, or on a file system that all nodes share."
        )
    return json.loads(content)


def publish(update: Update, notes: Mapping[str, Mapping[str, Any]]) -> None:
    """`notes` says, for each staged part, what went into it."""
    cube, before, staging = update.cube, update.before, update.cube.staging
    assert staging
    if not update.needed:
        return
    old = before["parts"] if before else {}
    kept = {part: old[part] for part in cube.parts if part not in cube.staged}
    with storage_faults("read", staging):
        files = staging.sizes()
    sizes = part_sizes(cube, files)
    parts = {
        part: kept.get(part) or {"fingerprint": digest, "bytes": sizes[part], **notes[part]}
        for part, digest in cube.parts.items()
    }
    with storage_faults("write to", cube.folder):
        journal = {
            "record": make_record(cube, parts),
            "kept": list(kept),
            "shards": [key for key in files if cube.part_of(key) in cube.staged],
            "only_adds": len(kept) == len(old),
        }
        staging.write(_JOURNAL, json.dumps(journal).encode())
        _carry_out(journal, staging, set(files), cube.folder)


def _carry_out(
    journal: Mapping[str, Any], staging: Folder, staged: set[str], folder: Folder
) -> None:
    """`staged` lists the files of `staging`. Every step may be done twice."""
    metadata, shards = metadata_files(journal["record"], folder), set(journal["shards"])
    cube = cube_of(journal["record"], folder)
    staging.remove(sorted(staged - shards - {_JOURNAL}))
    if not journal["only_adds"]:
        folder.remove([ROOT])
    others = folder.sizes().keys() - shards - metadata.keys()
    folder.remove([key for key in others if cube.part_of(key) not in journal["kept"]])
    staging.move(sorted(staged & shards), folder)
    for key in sorted(metadata, key=lambda key: (key == ROOT, key.endswith(ROOT))):
        folder.write(key, metadata[key])
    staging.remove([_JOURNAL])
    staging.tidy()
    folder.tidy()
