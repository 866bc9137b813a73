"""Epochs spent to reach the best score of 50 full trials: Dossel's sweep, and NNI's TPE.

Both replay learning curves that `record_curves` recorded, one trial at a time. A learning rate
takes the nearest recorded one. The target is the median over seeds of NNI's best score.
Dossel's rule was chosen on the curves of `ndvi`, and never tried on those of `california`.
"""

import logging
import math
import statistics

import numpy as np
import pandas as pd
from nni.algorithms.hpo.tpe_tuner import TpeTuner

from benchmarks.record_curves import CHOICES, EPOCHS, KEYS, RATES, curves_file
from dossel.config.schema import Pipeline
from dossel.distributed.halving import Halving
from dossel.tuning.searchers import Searcher
from dossel.tuning.space import Space
from dossel.tuning.trials import Trial

TRIALS, SEEDS = 50, 100
CASES = "ndvi", "california"
SPACE = {"train.lr": {"_type": "loguniform", "_value": [RATES[0], RATES[-1]]}}
SPACE |= {key: {"_type": "choice", "_value": values} for key, values in CHOICES.items()}


def recorded(case):
    """A function from settings to the best score so far after each epoch."""
    table = pd.read_csv(curves_file(case), index_col=KEYS).fillna(0).cummax(axis=1)
    curves = dict(zip(table.index, table.to_numpy().tolist(), strict=True))

    def curve(settings):
        rate = min(RATES, key=lambda rate: abs(math.log(rate / settings["train.lr"])))
        return curves[rate, *(settings[key] for key in CHOICES)]

    return curve


def peer_trials(curve_of, seed):
    """The epochs spent when each trial ends, and its score."""
    tuner = TpeTuner("maximize", seed)
    tuner.update_search_space(SPACE)
    for number in range(1, TRIALS + 1):
        settings = tuner.generate_parameters(number)
        tuner.receive_trial_result(number, settings, curve_of(settings)[-1])
        yield number * EPOCHS, curve_of(settings)[-1]


def own_trials(curve_of, seed):
    """The same for the trials that run to their end, until the peer's epochs are spent."""
    space = Space.of(SPACE, Pipeline, "the space")
    searcher, halving, spent = Searcher("tpe", space, seed, []), Halving({}), 0
    for number in range(1, TRIALS * EPOCHS):
        draws = searcher.propose(number)
        trial = Trial(number, draws, space.settings(draws), "finished")
        for epoch, score in enumerate(curve_of(trial.settings), start=1):
            trial.score = score
            trial.curve.append((epoch / EPOCHS, score))
            if not halving.goes_on(number, epoch, *trial.curve[-1]):
                trial.status = "stopped"
                break
        if (spent := spent + len(trial.curve)) > TRIALS * EPOCHS:
            return
        searcher.learn(trial)
        if trial.status == "finished":
            yield spent, trial.score


def epochs_to(target, trials):
    return next((spent for spent, score in trials if score >= target), math.inf)


def measure_case(case, seeds=SEEDS):
    curve_of = recorded(case)
    peers = [list(peer_trials(curve_of, seed)) for seed in range(seeds)]
    target = statistics.median_low(max(score for _, score in trials) for trials in peers)
    spent = {
        "own": [epochs_to(target, own_trials(curve_of, seed)) for seed in range(seeds)],
        "peer": [epochs_to(target, trials) for trials in peers],
    }
    medians = {side: statistics.median_low(epochs) for side, epochs in spent.items()}
    return {
        "ratio": round(medians["peer"] / medians["own"], 2),
        "ratio_to_all_50_trials": round(TRIALS * EPOCHS / medians["own"], 2),
        "target": target,
        "median_epochs": {side: None if n == math.inf else n for side, n in medians.items()},
        "seeds_that_reach_it": {side: int(np.isfinite(n).sum()) for side, n in spent.items()},
    }


def measure(folder, options):
    logging.getLogger("nni").setLevel(logging.ERROR)
    figures = {case: measure_case(case) for case in CASES}
    return {"sweep": {"ratio": min(one["ratio"] for one in figures.values()), **figures}}
