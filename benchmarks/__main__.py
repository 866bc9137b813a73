"""Usage: make bench ARGS="[NAME ...] [--json FILE] [--chart FILE]"."""

import argparse
import json
import sys
import time
from importlib import import_module
from pathlib import Path

from benchmarks.timing import apart, measured_by

BESIDE_PEERS = {
    "feed": "feed",
    "feed-ray": "feed",
    "composite": "composite",
    "time-to-accuracy": "time_to_accuracy",
    "map": "mapping",
    "chips": "chips",
    "sweep": "sweep",
}
ON_REQUEST = {"map-default": "mapping", "commands": "commands", "ddp": "ddp", "amazon": "amazon"}


def main():
    modules = BESIDE_PEERS | ON_REQUEST
    parser = argparse.ArgumentParser(prog="benchmarks")
    parser.add_argument("names", nargs="*", choices=list(modules), help="default: those with peers")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    parser.add_argument("--chart", type=Path, help="also draw the ratios, as a PNG")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    options.names = options.names or list(BESIDE_PEERS)
    figures = {}
    # Each has a process of its own, so that none inherits another's threads or memory.
    for module in dict.fromkeys(modules[name] for name in options.names):
        started = time.perf_counter()
        with apart() as call:
            figures |= call(measured_by, module, options)
        print(f"{module} took {time.perf_counter() - started:.0f} s", file=sys.stderr)
        if options.json:
            options.json.write_text(json.dumps(figures, indent=2))
    print(json.dumps(figures, indent=2))
    if options.chart:
        import_module("benchmarks.chart").draw(figures, options.chart)


if __name__ == "__main__":
    main()
