"""Refuses at once what cannot work when nodes share no disk."""

import os
import uuid
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import dossel
from dossel.cube.store.folders import DiskFolder, Folder, storage_faults
from dossel.distributed.cluster import Cluster, ask_other_nodes
from dossel.errors import InputError, without_credentials
from dossel.tracking.store import server_uri
from dossel.workflows.common.workspace import PRIVATE

_JOB_FOLDERS = "working_dir_files"


def is_job_folder(path: Path) -> bool:
    """Whether it lies in the copy that Ray makes of a job's --working-dir, and later deletes."""
    return _JOB_FOLDERS in path.parts


def check_out(cluster: Cluster, out: Folder) -> None:
    way_out = "Give --out s3://BUCKET/FOLDER, or a folder that all nodes mount."
    if isinstance(out, DiskFolder) and is_job_folder(out.path):
        raise InputError(f"--out is {out}, in the job's own folder, which Ray deletes. {way_out}")
    if len(cluster.nodes) == 1:
        if cluster.grows and isinstance(out, DiskFolder):
            raise InputError(
                f"--out is {out}, which the nodes that are yet to start may not see. Give --out "
                "s3://BUCKET/FOLDER, or for a shared mount, keep one worker up to check it on."
            )
        return
    private, key = out / PRIVATE, f"seen-{uuid.uuid4().hex}"
    with storage_faults("write to", out):
        private.write(key, b"")
    try:
        answers = ask_other_nodes(partial(_look, private, key))
    finally:
        private.remove([key])
    for node, (seen, version) in answers.items():
        if version != dossel.__version__:
            raise InputError(
                f"The node {node} has Dossel {version}, and this one {dossel.__version__}. "
                "Install the same on all."
            )
        if not seen:
            raise InputError(f"--out is {out}, which the node {node} does not see. {way_out}")


def _look(folder: Folder, key: str) -> tuple[bool, str]:
    return folder.holds(key), dossel.__version__


def check_tracking(cluster: Cluster | None) -> None:
    if cluster and cluster.has_several_nodes and not server_uri():
        given = without_credentials(os.environ.get("MLFLOW_TRACKING_URI") or "not set")
        raise InputError(
            f"MLFLOW_TRACKING_URI is {given}, so runs or models would stay on one of the "
            "cluster's nodes. Set it to a tracking server, as in http://mlflow:5000."
        )


def unseen_input(cluster: Cluster, files: Iterable[Path]) -> str | None:
    """Says which of the files another node lacks, if any."""
    paths = sorted(files)
    if len(cluster.nodes) == 1:
        local = (path for path in paths if cluster.grows and not is_job_folder(path))
        return next((f"Nodes that are yet to start may not have {path}" for path in local), None)
    own = _sizes(paths)
    for node, sizes in ask_other_nodes(partial(_sizes, paths)).items() if paths else ():
        for path in (p for p, here, there in zip(paths, own, sizes, strict=True) if here != there):
            return f"The node {node} does not have {path}"
    return None


def _sizes(paths: list[Path]) -> list[int | None]:
    return [path.stat().st_size if path.is_file() else -path.is_dir() or None for path in paths]
