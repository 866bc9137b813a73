"""The first stages of `dossel run`, from files to trained weights, for timing them alone."""

import tempfile
from contextlib import contextmanager

from dossel.config.schema import Compute
from dossel.cube.store.folders import open_folder
from dossel.progress import Progress
from dossel.workflows.common.compute import Workers
from dossel.workflows.common.fitting import Trainer
from dossel.workflows.common.stages import Setting
from dossel.workflows.common.workspace import open_workspace
from dossel.workflows.run import examine


@contextmanager
def one_process(sharers=1, use_gpu=False):
    """Yields an empty output folder's workspace and setting."""
    with tempfile.TemporaryDirectory() as out, open_workspace(open_folder(out)) as workspace:
        workers = Workers(1, use_gpu, Compute(), sharers=sharers)
        yield workspace, Setting(workspace.home, workers, Progress(show=False))


def trained(pipeline, place, on_epoch):
    workspace, setting = place
    prepared, folder = examine(pipeline, setting).prepare(workspace), setting.home / "training"
    folder.clear()
    how = setting.workers, setting.progress, lambda epoch, _: on_epoch(epoch)
    return prepared.learn(Trainer(folder, prepared.first, *how))
