"""The arrays of decoded chips and of embeddings that an output folder keeps for reuse."""

from collections.abc import Sequence

from dossel.chips.store import ChipArray
from dossel.workflows.chip_models.scoring import ChipSet
from dossel.workflows.chip_models.table import Table
from dossel.workflows.common.stages import Setting
from dossel.workflows.common.workspace import Workspace

CHIPS, EMBEDDINGS = "chips", "embeddings"


def decoded(
    table: Table,
    bands: Sequence[str],
    dates: int,
    side: int,
    workspace: Workspace,
    setting: Setting,
) -> ChipSet:
    store, progress = None, setting.progress
    if imagery := table.imagery:
        workers = setting.workers.unless_embedded().reading(imagery.files, progress)
        spread = workers.for_blocks(progress)
        store = imagery.decode(bands, dates, side, workspace.private / CHIPS, spread, progress)
    return ChipSet.of(table.rows, table.targets, store, skip=table.skip)


def keep_only(arrays: Sequence[ChipArray | None], workspace: Workspace) -> None:
    """The others were made from other inputs."""
    for home in workspace.private / CHIPS, workspace.private / EMBEDDINGS:
        names = {array.name for array in arrays if array and array.home == home}
        for other in {key.partition("/")[0] for key in home.sizes()} - names:
            (home / other).clear()
