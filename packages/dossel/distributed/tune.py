"""Runs trials on Ray Tune, with ASHA. What to try, and the record of it, stay with the caller."""

import logging
import pickle
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import ray
from ray import cloudpickle, tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from dossel.distributed.cluster import Cluster, on_node
from dossel.distributed.halving import Curve, Halving

type Report = Callable[[object, float, float], bool]
"""Takes an event, the share of training that is done and the score. Says whether to go on."""
type Work = Callable[[Report], object]


class Director(Protocol):
    """All its methods are called in the caller's thread."""

    def next_trial(self) -> tuple[int, Work] | None: ...
    def heard(self, number: int, event: Any) -> None: ...
    def finished(self, number: int, outcome: Any) -> None: ...

    def lost(self, number: int) -> None:
        """Its process or node died. Tune's own retry gives up if that befalls a reused actor."""


@dataclass(frozen=True)
class Seats:
    count: int
    """How many trials run at once."""
    cpus: float = 0
    gpus: float = 0
    """Both are 0 for a trial that hires workers of its own."""


def run_trials(
    director: Director,
    cluster: Cluster,
    seats: Seats,
    earlier: Mapping[int, Curve] | None,
) -> None:
    """`earlier` holds the curves of trials that have ended. None turns ASHA off."""
    desk: Any = ray.remote(_Desk).options(num_cpus=0, label_selector=on_node()).remote()
    link = _Link(director, desk)
    bundle = {"CPU": seats.cpus, "GPU": seats.gpus} if seats.cpus else {"memory": 1e6}
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory(dir=cluster.scratch, ignore_cleanup_errors=True) as storage:
        tuner = tune.Tuner(
            tune.with_resources(
                lambda config: _trial(desk, config["number"]), tune.PlacementGroupFactory([bundle])
            ),
            tune_config=tune.TuneConfig(
                num_samples=-1,
                search_alg=_Supply(link),
                scheduler=FIFOScheduler() if earlier is None else _Referee(link, earlier),
                max_concurrent_trials=seats.count,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                name="sweep",
                storage_path=storage,
                verbose=0,
                callbacks=[_Listener(link)],
            ),
        )
        try:
            tuner.fit()
        finally:
            ray.kill(desk)


class _Desk:
    """Where a trial fetches its work, and learns that it is to stop."""

    def __init__(self) -> None:
        self._work: dict[int, bytes] = {}

    def put(self, number: int, work: bytes) -> None:
        self._work[number] = work

    def get(self, number: int) -> bytes | None:
        return self._work.get(number)

    def holds(self, number: int) -> bool:
        return number in self._work

    def withdraw(self, number: int) -> None:
        self._work.pop(number, None)


@dataclass(frozen=True)
class _Link:
    director: Director
    desk: Any

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its parts, for a way of resuming that goes unused."""
        return _Link, (None, None)

    def __deepcopy__(self, memo: object) -> "_Link":
        return self


def _trial(desk: Any, number: int) -> None:
    def report(event: object, share: float, score: float) -> bool:
        # This returns once the referee has seen it.
        tune.report({"event": pickle.dumps(event), "standing": (share, score)})
        return bool(ray.get(desk.holds.remote(number)))

    work = ray.get(desk.get.remote(number))
    if work is not None:
        tune.report({"outcome": pickle.dumps(pickle.loads(work)(report))})


class _Supply(Searcher):
    def __init__(self, link: _Link) -> None:
        super().__init__("outcome", "max")
        self._link = link

    def suggest(self, trial_id: str) -> Any:
        if (trial := self._link.director.next_trial()) is None:
            return Searcher.FINISHED
        ray.get(self._link.desk.put.remote(trial[0], cloudpickle.dumps(trial[1])))
        return {"number": trial[0]}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The listener has told the director."""

    def save(self, checkpoint_path: str) -> None:
        """The director keeps the record."""


class _Listener(tune.Callback):
    def __init__(self, link: _Link) -> None:
        self._link, self._ended = link, set[str]()

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any
    ) -> None:
        number = trial.config["number"]
        if "outcome" in result:
            self._ended.add(trial.trial_id)
            self._link.desk.withdraw.remote(number)
            self._link.director.finished(number, pickle.loads(result["outcome"]))
        else:
            self._link.director.heard(number, pickle.loads(result["event"]))

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self.on_trial_error(iteration, trials, trial)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        if trial.trial_id not in self._ended:  # Tune may tell of one death twice
            self._ended.add(trial.trial_id)
            self._link.director.lost(trial.config["number"])


class _Referee(FIFOScheduler):
    """Asks a weak trial to stop. Killing it would leave its workers' resources taken."""

    def __init__(self, link: _Link, earlier: Mapping[int, Curve]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._link, self._halving = link, Halving(earlier)

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if "standing" in result:
            number, epoch = trial.config["number"], result["training_iteration"]
            if not self._halving.goes_on(trial.trial_id, epoch, *result["standing"]):
                ray.get(self._link.desk.withdraw.remote(number))
        return str(self.CONTINUE)
