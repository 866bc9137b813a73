"""Which trials are worth training on, by Ray Tune's ASHA. It needs no cluster."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler

type Curve = Sequence[tuple[float, float]]
"""After each epoch, the share of training that is done and the best score so far."""

# Sterner rules drop the networks that start late and end best: see docs/speed.md.
_KEPT_AT_EACH_RUNG = 2  # one in
_FIRST_RUNG, _WHOLE = 40, 100  # after two fifths of the epochs, and then after four fifths


class Halving:
    def __init__(self, earlier: Mapping[int, Curve]) -> None:
        self._asha: Any = ASHAScheduler(
            "time", "score", "max", _WHOLE, _FIRST_RUNG, _KEPT_AT_EACH_RUNG, stop_last_trials=False
        )
        for number, curve in earlier.items():
            for epoch, point in enumerate(curve, start=1):
                self.goes_on(number, epoch, *point)

    def goes_on(self, trial: object, epoch: int, share: float, score: float) -> bool:
        known = SimpleNamespace(trial_id=trial)
        if epoch == 1:  # so early, a network that will win can score below an untrained one
            self._asha.on_trial_add(None, known)
            return True
        standing = {"time": round(share * _WHOLE, 6), "score": score}
        return share >= 1 or self._asha.on_trial_result(None, known, standing) != self._asha.STOP
