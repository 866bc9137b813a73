"""What a trial does in its own process: it trains, and scores on validation data."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from dossel.cube.store.folders import Folder
from dossel.errors import InputError, without_credentials
from dossel.progress import Progress
from dossel.training.checkpoint import Epoch
from dossel.workflows.common.compute import Workers
from dossel.workflows.common.fitting import Trainer
from dossel.workflows.common.stages import Metrics, Prepared


@dataclass(frozen=True)
class Step:
    epoch: Epoch
    again: bool
    """Whether it comes from a checkpoint."""
    standing: tuple[float, float]
    """The share of training that is done, and the best score so far."""


@dataclass(frozen=True)
class Outcome:
    """With neither scores nor a fault, the trial was stopped."""

    seconds: float = 0
    scores: Metrics = field(default_factory=dict)
    used: dict[str, object] = field(default_factory=dict)
    fault: str = ""


class _StoppedError(Exception):
    pass


@dataclass(frozen=True)
class TrialWork:
    prepared: Prepared
    folder: Folder
    workers: Workers

    def __call__(self, report: Callable[[object, float, float], bool]) -> Outcome:
        prepared, started, best = self.prepared, time.monotonic(), 0.0

        def on_epoch(epoch: Epoch, again: bool) -> None:
            nonlocal best
            best = max(best, epoch.val_score or 0)
            standing = epoch.number / prepared.pipeline.train.epochs, best
            if not report(Step(epoch, again, standing), *standing):
                raise _StoppedError

        quiet = Progress(show=False)
        try:
            learnt = prepared.learn(
                Trainer(self.folder, prepared.first, self.workers, quiet, on_epoch)
            )
            scores = prepared.validate(learnt, self.workers)
        except _StoppedError:
            return Outcome(time.monotonic() - started)
        except Exception as error:  # whatever befalls one trial, the others go on
            fault = str(error) if isinstance(error, InputError) else repr(error)
            return Outcome(time.monotonic() - started, fault=without_credentials(fault)[:500])
        return Outcome(time.monotonic() - started, scores, learnt.used)
