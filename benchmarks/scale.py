"""Time and peak memory of each command, on a scene pair and on one with ten times the pixels."""

import os
import subprocess
import sys
import time

from benchmarks import scenes
from dossel.config.loading import write_pipeline

SIDES = 2200, 6957


def _measured(*arguments):
    started = time.perf_counter()
    command = [sys.executable, "-m", "dossel", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return {"seconds": round(time.perf_counter() - started, 1), "peak_mb": usage.ru_maxrss // 1024}


def measure(folder, options):
    figures = {}
    for side in SIDES:
        place = folder / str(side)
        pipeline, run, maps = place / "pipeline.yaml", place / "run", place / "maps"
        scenes.write_scenes(place, side)
        write_pipeline(scenes.pipeline(place, epochs=1, windows_per_epoch=1024), pipeline)
        figures[f"{side} px"] = {
            "cube build": _measured("cube", "build", pipeline, "--out", run),
            "run": _measured("run", pipeline, "--out", run, "--set", "compute.cache_gb=0"),
            "predict": _measured("predict", run / "model", pipeline, "--out", maps),
        }
    return {"scale": figures}
