"""Test F1 of models on the three real cases, with default settings.

Usage: make accuracy ARGS="[MODEL ...] [--cases CASE ...] [--seeds N]"
"""

import argparse
import statistics
import tempfile
import time

import dossel
from benchmarks.cases import CASES
from dossel.models.registry import model_names


def _cell(case, model, seeds):
    scores, seconds = [], []
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as out:
            started, settings = time.perf_counter(), {"model.name": model, "train.seed": seed}
            try:
                results = dossel.run(CASES[case](), out, overrides=settings, progress=False)
            except dossel.InputError as error:
                print(f"{model} cannot serve {case}: {error}", flush=True)
                return "n/a"
            seconds.append(time.perf_counter() - started)
        _, changed = results.metrics["test"]["overall"]["classes"].values()
        scores.append(changed["f1"])
        print(f"{model}, {case}, seed {seed}: F1 {scores[-1]:.3f}, {seconds[-1]:.0f} s", flush=True)
    return f"{statistics.mean(scores):.3f} ({max(seconds):.0f} s)"


def main():
    parser = argparse.ArgumentParser(prog="accuracy")
    parser.add_argument("models", nargs="*", choices=model_names(), help="default: all")
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    rows = [["Model", *options.cases], ["---"] * (len(options.cases) + 1)]
    rows += [
        [f"`{model}`", *(_cell(case, model, options.seeds) for case in options.cases)]
        for model in options.models or model_names()
    ]
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    main()
