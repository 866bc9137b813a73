"""The demo: writes a simulated landscape as ordinary files, and runs it like any pipeline."""

import os
from importlib.resources import files
from pathlib import Path

from dossel.errors import InputError
from dossel.progress import Progress
from dossel.workflows.common.results import Results
from dossel.workflows.common.workspace import open_workspace
from dossel.workflows.demo.landscape import write_landscape
from dossel.workflows.run import run


def demo(
    out: str | os.PathLike[str] | None = None, *, workers: int | None = None, progress: bool = True
) -> Results:
    """Write simulated imagery and `pipeline.yaml` to `out` (default `runs/demo`), and run them."""
    with open_workspace(out or Path("runs", "demo")) as workspace:
        pipeline = workspace.out / "pipeline.yaml"
        text = files(__name__).joinpath("pipeline.yaml").read_bytes()
        if pipeline.exists() and pipeline.read_bytes() != text:
            raise InputError(
                f"{pipeline} is not the demo's own, and would be overwritten. "
                f"Run it with `dossel run {pipeline}`, or give the demo another --out."
            )
        write_landscape(workspace.out / "simulated")
        pipeline.write_bytes(text)
    Progress(show=progress).note(f"Simulated a landscape. Its pipeline, to copy: {pipeline}")
    return run(pipeline, workspace.out, workers=workers, progress=progress)
