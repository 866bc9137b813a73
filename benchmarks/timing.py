"""Clocks that all benchmarks share."""

import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from multiprocessing import get_context, set_start_method
from pathlib import Path


def _set_up():
    set_start_method("fork", force=True)  # as the peers' loaders would have it
    warnings.simplefilter("ignore")


@contextmanager
def apart():
    """Yields a function that calls another in one fresh process.

    Dossel tunes the allocator of its whole process, and a peer in there would run a quarter faster.
    """
    with ProcessPoolExecutor(1, get_context("spawn"), _set_up) as process:
        yield lambda *work, **options: process.submit(*work, **options).result()


def measured_by(module, options):
    with tempfile.TemporaryDirectory() as folder:
        return import_module(f"benchmarks.{module}").measure(Path(folder), options)


def seconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return round(time.perf_counter() - started, 2)


def in_turns(sides, repeats):
    """Each side's seconds, and their medians. Taking turns spreads a machine's moods evenly."""
    runs = {name: [] for name in sides}
    for repeat in range(repeats):
        for name, work in sides.items():
            if name in ("own", "peer") or repeat == 0:  # the others only explain the ratio
                runs[name].append(seconds(work))
        print({name: taken[-1] for name, taken in runs.items()}, file=sys.stderr)
    return runs, {name: statistics.median(taken) for name, taken in runs.items()}


def compared(runs, medians):
    """The figures of the sides `own`, `peer` and `limit`, and `matched` if it was timed."""
    figures = {"ratio": medians["peer"] / medians["own"]}
    if "matched" in medians:
        figures["ratio_to_matched_peer"] = medians["matched"] / medians["own"]
    figures["share_of_limit"] = medians["limit"] / medians["own"]
    return {name: round(value, 2) for name, value in figures.items()} | {"seconds": runs}
