"""Brings a model here: from a folder, from S3, or from MLflow's registry."""

import atexit
import os
import re
import shutil
import tempfile
from pathlib import Path

from dossel.cube.bucket_files import on_s3
from dossel.cube.store.folders import DiskFolder, Folder, copy_files, open_folder, storage_faults
from dossel.errors import InputError
from dossel.tracking.registry import Registry, registry_faults
from dossel.tracking.store import Store
from dossel.workflows.common.workspace import home_of

_REGISTERED = "models:/"
_downloads: dict[str, Path] = {}
"""By the id of the run, whose model never changes."""


def local_model(model: str, folder: Path, out: Folder) -> Path:
    """A path is relative to `folder`. A download lasts as long as this process."""
    if on_s3(model):
        source, copy = open_folder(model), _scratch()
        with storage_faults("read", source):
            copy_files(source, DiskFolder(copy))
        if not any(copy.iterdir()):
            raise InputError(f"There is nothing in {source}. Give the `model` folder of a run.")
        return copy
    if not model.startswith(_REGISTERED):
        return folder / Path(model).expanduser()
    if not (parts := re.fullmatch(r'models:/([^/"]+)[@/](\w[\w-]*)', model)):
        raise InputError(
            f"'{model}' names no model. Write models:/NAME@champion or models:/NAME/3."
        )
    registry = Registry(existing_store(parts[1], out), parts[1])
    with registry_faults(registry.store):
        version = registry.find(parts[2])
        if version.run_id not in _downloads:
            _downloads[version.run_id] = registry.download(version, _scratch())
    return _downloads[version.run_id]


def existing_store(name: str, out: Folder) -> Store:
    """The one that is set, or else that of `out` or of the default output folder."""
    for home in out, home_of(name, None):
        if os.environ.get("MLFLOW_TRACKING_URI") or home.holds("mlflow/mlflow.db"):
            return Store(home)
    raise InputError(
        f"There is no registry to look for '{name}' in. Set MLFLOW_TRACKING_URI to the server, or "
        "to sqlite:///OUT/mlflow/mlflow.db for the --out of the run."
    )


def _scratch() -> Path:
    folder = tempfile.mkdtemp(prefix="dossel-model-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
