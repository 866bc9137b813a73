"""Two DDP workers with a core each, beside one worker on one core, on the same global batch."""

import os
import re
import statistics
import subprocess
import sys
from functools import partial

from benchmarks import scenes
from dossel.config.loading import write_pipeline

_RECIPES = {
    "default": ["model={}", "train.optimiser=null", "train.windows_per_epoch=160"],
    "resunet": ["model={name: resunet}", "train.windows_per_epoch=256"],
    "one slimunet": ["model={members: 1}", "train.windows_per_epoch=512"],
}


def _epoch_seconds(folder, recipe, workers, repeat):
    """The median of the epochs after the first, with their validation."""
    cores = sorted(os.sched_getaffinity(0))[:workers]
    command = [sys.executable, "-m", "dossel", "run", "pipeline.yaml", "--workers", str(workers)]
    command += ["--out", f"{recipe}-{workers}-{repeat}"]
    command += [f"--set={setting}" for setting in _RECIPES[recipe]]
    pinned = partial(os.sched_setaffinity, 0, cores)
    done = subprocess.run(command, cwd=folder, preexec_fn=pinned, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    epochs = re.findall(r"Epoch .* ([\d.]+) s", done.stderr)
    return statistics.median(map(float, epochs[1:]))


def measure(folder, options):
    scenes.write_scenes(folder, 1024)
    write_pipeline(scenes.pipeline(folder, epochs=3, window=128), folder / "pipeline.yaml")
    figures = {}
    for recipe in _RECIPES:
        pairs = [
            [_epoch_seconds(folder, recipe, workers, repeat) for workers in (1, 2)]
            for repeat in range(options.repeats)
        ]
        ratio = statistics.median(one / two for one, two in pairs)
        figures[recipe] = {"ratio": round(ratio, 2), "epoch_seconds_of_one_and_two": pairs}
    return {"ddp": {"ratio": min(one["ratio"] for one in figures.values()), **figures}}
