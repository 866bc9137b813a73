"""What `mlflow.pyfunc.load_model` calls. Registered models hold this module's name."""

from pathlib import Path

from dossel.inference.arrays import ArrayModel, array_model


def _load_pyfunc(path: str) -> ArrayModel:
    return array_model(Path(path))
