"""Usage: make bench ARGS="[NAME ...] [--json FILE]"."""

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks import amazon, composite, feed, scale

BENCHMARKS = {
    "feed": feed.measure,
    "feed-ray": feed.measure,
    "composite": composite.measure,
    "scale": scale.measure,
    "amazon": amazon.measure,
}


def main():
    parser = argparse.ArgumentParser(prog="benchmarks")
    parser.add_argument("names", nargs="*", choices=list(BENCHMARKS), help="default: all")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--side", type=int, default=4096, help="of the scenes, in pixels")
    options = parser.parse_args()
    options.names = options.names or list(BENCHMARKS)
    figures = {}
    # Benchmarks that share a peer are measured in one call, against the same peer runs.
    for measure in dict.fromkeys(BENCHMARKS[name] for name in options.names):
        with tempfile.TemporaryDirectory() as folder:
            figures |= measure(Path(folder), options)
    print(json.dumps(figures, indent=2))
    if options.json:
        options.json.write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
