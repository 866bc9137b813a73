"""Sends the records that MLflow has missed."""

from dossel.cube.store.folders import Place, open_folder
from dossel.errors import InputError
from dossel.progress import Progress
from dossel.tracking.outbox import waiting_stores
from dossel.tracking.store import server_uri
from dossel.workflows.common.attempt import open_outbox
from dossel.workflows.common.workspace import open_workspace


def flush(out: Place, *, progress: bool = True) -> None:
    """Send the records that stayed in `out` because the tracking server was away."""
    with open_workspace(open_folder(out)) as workspace:
        if server_uri():
            with open_outbox(workspace, Progress(show=progress)) as outbox:
                outbox.require_delivery("The records are still kept. ")
        for address in waiting_stores(workspace.outboxes):
            raise InputError(f"{out} has records for {address}. Set MLFLOW_TRACKING_URI to that.")
