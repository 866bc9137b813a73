"""Usage: make bench ARGS="[NAME ...] [--json FILE]"."""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks import feed

BENCHMARKS = {"feed": feed.measure, "feed-ray": feed.measure}


def main():
    parser = argparse.ArgumentParser(prog="benchmarks")
    parser.add_argument("names", nargs="*", choices=list(BENCHMARKS), help="default: all")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--side", type=int, default=4096, help="of the simulated scenes, in pixels")
    options = parser.parse_args()
    names = options.names or list(BENCHMARKS)
    figures = {}
    # Benchmarks that share a peer are measured in one call, against the same peer runs.
    for measure in dict.fromkeys(BENCHMARKS[name] for name in names):
        with tempfile.TemporaryDirectory() as folder:
            figures |= measure(Path(folder), names, options.side, options.repeats)
    print(json.dumps(figures, indent=2))
    if options.json:
        options.json.write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
