"""Dossel maps deforestation and burnt area from satellite imagery.

import dossel

results = dossel.run("pipeline.yaml", out="runs/xingu")
print(results.metrics["test"]["overall"]["classes"]["cleared"]["f1"])
"""

from importlib import import_module
from typing import TYPE_CHECKING

from dossel.errors import InputError

if TYPE_CHECKING:
    from dossel.config.chips import ChipPipeline
    from dossel.config.json_schema import json_schema
    from dossel.config.loading import load_pipeline
    from dossel.config.schema import Pipeline
    from dossel.cube.dataset import open_cube
    from dossel.workflows.area import draw_sample, estimate_area
    from dossel.workflows.champions import champion
    from dossel.workflows.check import check
    from dossel.workflows.chips import cut_chips
    from dossel.workflows.clearings import find_clearings
    from dossel.workflows.common.results import Results
    from dossel.workflows.compare import compare
    from dossel.workflows.cubes import build_cubes
    from dossel.workflows.demo import demo
    from dossel.workflows.demo.studies import studies
    from dossel.workflows.events import find_events
    from dossel.workflows.fetch import fetch
    from dossel.workflows.flush import flush
    from dossel.workflows.init import init
    from dossel.workflows.inventory import list_inputs
    from dossel.workflows.monitor import monitor
    from dossel.workflows.predict import predict
    from dossel.workflows.retrain import retrain
    from dossel.workflows.run import run
    from dossel.workflows.tune import tune

__version__ = "0.1.0"
__all__ = [
    "ChipPipeline",
    "InputError",
    "Pipeline",
    "Results",
    "build_cubes",
    "champion",
    "check",
    "compare",
    "cut_chips",
    "demo",
    "draw_sample",
    "estimate_area",
    "fetch",
    "find_clearings",
    "find_events",
    "flush",
    "init",
    "json_schema",
    "list_inputs",
    "load_pipeline",
    "monitor",
    "open_cube",
    "predict",
    "retrain",
    "run",
    "studies",
    "tune",
]

# Imported on first use: torch alone takes seconds, and `dossel --help` needs none of this.
_HOMES = {
    "ChipPipeline": "config.chips",
    "Pipeline": "config.schema",
    "Results": "workflows.common.results",
    "build_cubes": "workflows.cubes",
    "champion": "workflows.champions",
    "check": "workflows.check",
    "compare": "workflows.compare",
    "cut_chips": "workflows.chips",
    "demo": "workflows.demo",
    "draw_sample": "workflows.area",
    "estimate_area": "workflows.area",
    "fetch": "workflows.fetch",
    "find_clearings": "workflows.clearings",
    "find_events": "workflows.events",
    "flush": "workflows.flush",
    "init": "workflows.init",
    "json_schema": "config.json_schema",
    "list_inputs": "workflows.inventory",
    "load_pipeline": "config.loading",
    "monitor": "workflows.monitor",
    "open_cube": "cube.dataset",
    "predict": "workflows.predict",
    "retrain": "workflows.retrain",
    "run": "workflows.run",
    "studies": "workflows.demo.studies",
    "tune": "workflows.tune",
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for a lazy one

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'dossel' has no attribute '{name}'")
        return getattr(import_module(f"dossel.{_HOMES[name]}"), name)
