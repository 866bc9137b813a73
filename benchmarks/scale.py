"""Time and peak memory of each command, on a scene pair and on one with ten times the pixels."""

import subprocess
import sys
import time

from benchmarks import scenes
from dossel.config.loading import write_pipeline

SIDES = 2200, 6957


# The child reports its own peak: the figure that a parent gets includes the parent's own memory.
_COMMAND = """
import re, sys
from dossel.cli import main
assert main(sys.argv[1:]) == 0
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def measured_command(*arguments):
    started = time.perf_counter()
    command = [sys.executable, "-c", _COMMAND, *arguments]
    printed = subprocess.check_output(command, stderr=subprocess.DEVNULL)
    seconds = round(time.perf_counter() - started, 1)
    return {"seconds": seconds, "peak_mb": int(printed.split()[-1]) // 1024}


def measure(folder, options):
    figures = {}
    for side in SIDES:
        place = folder / str(side)
        pipeline, run, maps = place / "pipeline.yaml", place / "run", place / "maps"
        scenes.write_scenes(place, side)
        write_pipeline(scenes.pipeline(place, epochs=1, windows_per_epoch=1024), pipeline)
        figures[f"{side} px"] = {
            "cube build": measured_command("cube", "build", pipeline, "--out", run),
            "run": measured_command("run", pipeline, "--out", run, "--set", "compute.cache_gb=0"),
            "predict": measured_command("predict", run / "model", pipeline, "--out", maps),
        }
    return {"scale": figures}
