"""What to try next: a grid, chance, Optuna's TPE or NNI's."""

import logging
import random
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.trial import TrialState

from dossel.errors import InputError, require_extra, suggest
from dossel.fingerprints import fingerprint
from dossel.tuning.space import MOST_GRID_POINTS, Choice, Dimension, Draws, Space
from dossel.tuning.trials import Trial

SEARCHES = "tpe", "random", "grid", "nni"
_TRIES_AT_SOMETHING_NEW = 20
_RANDOM_TRIALS = 5


class Method(Protocol):
    def ask(self, number: int) -> Draws: ...

    def tell(self, number: int, trial: Trial | None) -> None:
        """Of one that it was asked for, or of an earlier command's. None withdraws the question."""


class Searcher:
    """Never proposes two settings with the same `meaning`."""

    def __init__(
        self,
        search: str,
        space: Space,
        seed: int,
        earlier: Sequence[Trial],
        meaning: Callable[[dict[str, Any]], object] = lambda settings: sorted(settings.items()),
    ) -> None:
        self._space, self._meaning = space, meaning
        self._seen = {self._identity(trial.draws) for trial in earlier}
        # With the first seed again, a resumed sweep would only draw its first trials again.
        self._chance = random.Random(seed + len(earlier))
        self._method: Method | None = None
        if search in ("tpe", "nni"):
            self._method = (_Optuna if search == "tpe" else _Nni)(space, seed + len(earlier))
        if (grid := space.grid()) and search != "grid":
            self._chance.shuffle(grid)
        self._grid = iter(grid) if grid else None
        for trial in earlier:
            if trial.status != "running":
                self.learn(trial)

    def propose(self, number: int) -> Draws | None:
        """None once all has been tried."""
        if self._method:
            if self._is_new(draws := self._method.ask(number)):
                return draws
            self._method.tell(number, None)
        drawn = (self._space.draw(self._any) for _ in range(_TRIES_AT_SOMETHING_NEW))
        return next(filter(self._is_new, self._grid or drawn), None)

    def learn(self, trial: Trial) -> None:
        if self._method:
            self._method.tell(trial.number, trial)

    def _any(self, one: Dimension) -> float:
        chance = self._chance
        return chance.randrange(len(one.options)) if isinstance(one, Choice) else chance.random()

    def _identity(self, draws: Draws) -> str:
        return fingerprint(self._meaning(self._space.settings(draws)))

    def _is_new(self, draws: Draws) -> bool:
        count = len(self._seen)
        self._seen.add(self._identity(draws))
        return len(self._seen) > count


def check_search(search: str, space: Space, origin: str) -> None:
    if search not in SEARCHES:
        raise InputError(f"--search is '{search}'. {suggest(search, SEARCHES)}")
    if search == "grid" and not space.grid():
        raise InputError(
            f"{origin} has a range without steps, or over {MOST_GRID_POINTS:,} points, so it is "
            "no grid. Use choice, randint, quniform and qloguniform, or --search tpe."
        )
    if search == "nni":
        require_extra("nni", "nni", "--search nni")


class _Optuna:
    def __init__(self, space: Space, seed: int) -> None:
        optuna.logging.set_verbosity(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):  # of options that it calls experimental
            sampler = optuna.samplers.TPESampler(
                seed=seed,
                n_startup_trials=_RANDOM_TRIALS,
                multivariate=True,
                group=True,
                constant_liar=True,
            )
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        self._space, self._asked = space, dict[int, optuna.Trial]()
        self._kinds: dict[str, BaseDistribution] = {
            one.name: CategoricalDistribution(range(len(one.options)))
            if isinstance(one, Choice)
            else FloatDistribution(0, 1)
            for one in space.dimensions()
        }

    def ask(self, number: int) -> Draws:
        asked = self._asked[number] = self._study.ask()
        return self._space.draw(
            lambda one: (
                asked.suggest_categorical(one.name, range(len(one.options)))
                if isinstance(one, Choice)
                else asked.suggest_float(one.name, 0, 1)
            )
        )

    def tell(self, number: int, trial: Trial | None) -> None:
        if asked := self._asked.pop(number, None):
            self._study.tell(asked, state=TrialState.FAIL)  # which the sampler passes over
        if trial is None:
            return
        # A pruned trial ranks below all whole ones, by how far it came. One that failed is last.
        whole = trial.status == "finished" and trial.score is not None
        reached = {round(100 * share): score for share, score in trial.curve[-1:]}
        self._study.add_trial(
            optuna.trial.create_trial(
                state=TrialState.COMPLETE if whole else TrialState.PRUNED,
                value=trial.score if whole else None,
                params=trial.draws,
                distributions={name: self._kinds[name] for name in trial.draws},
                intermediate_values=reached if trial.status == "stopped" else {},
            )
        )


class _Nni:
    def __init__(self, space: Space, seed: int) -> None:
        from nni.algorithms.hpo.tpe_tuner import TpeTuner

        logging.getLogger("nni").setLevel(logging.ERROR)
        self._space, self._asked = space, set[int]()
        self._tuner = TpeTuner("maximize", seed)
        self._tuner.update_search_space(self._entries(space.whole.dimensions))

    def _entries(self, dimensions: Sequence[Dimension]) -> dict[str, Any]:
        return {
            one.name: {"_type": "choice", "_value": self._options(one)}
            if isinstance(one, Choice)
            else {"_type": "uniform", "_value": [0, 1]}
            for one in dimensions
        }

    def _options(self, choice: Choice) -> list[dict[str, Any]]:
        options = enumerate(choice.options)
        return [{"_name": str(n), **self._entries(one.dimensions)} for n, one in options]

    def _nested(self, dimensions: Sequence[Dimension], draws: Draws) -> dict[str, Any]:
        nested: dict[str, Any] = {one.name: draws[one.name] for one in dimensions}
        for one in (one for one in dimensions if isinstance(one, Choice)):
            inner = one.options[position := int(draws[one.name])].dimensions
            nested[one.name] = {"_name": str(position), **self._nested(inner, draws)}
        return nested

    def ask(self, number: int) -> Draws:
        self._asked.add(number)
        draws, waiting = {}, list(self._tuner.generate_parameters(number).items())
        for name, value in waiting:
            if isinstance(value, dict):
                waiting += [entry for entry in value.items() if entry[0] != "_name"]
            draws[name] = int(value["_name"]) if isinstance(value, dict) else float(value)
        return draws

    def tell(self, number: int, trial: Trial | None) -> None:
        if number in self._asked:
            self._asked.remove(number)
            self._tuner.trial_end(number, False)
        if trial:
            nested = self._nested(self._space.whole.dimensions, trial.draws)
            self._tuner.import_data([{"parameter": nested, "value": trial.score or 0}])
