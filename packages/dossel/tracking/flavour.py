"""Makes a model folder one that `mlflow.pyfunc` loads."""

from pathlib import Path

import numpy as np

from dossel import __version__
from dossel.inference.arrays import Tensors


def add_flavour(folder: Path, inputs: Tensors, outputs: Tensors) -> None:
    from mlflow.models import Model, ModelSignature
    from mlflow.types import Schema, TensorSpec

    taken, given = (
        Schema([TensorSpec(np.dtype(kind), shape, name) for name, (kind, shape) in one.items()])
        for one in (inputs, outputs)
    )
    model = Model(signature=ModelSignature(taken, given))
    model.add_flavor("python_function", loader_module="dossel.pyfunc")
    model.save(str(folder / "MLmodel"))
    (folder / "requirements.txt").write_text(f"dossel>={__version__}\n")
