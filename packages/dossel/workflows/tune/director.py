"""The driver's side of a sweep: it prepares each trial, and keeps the record and MLflow's runs."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from dossel.cube.store.folders import Folder
from dossel.errors import InputError
from dossel.fingerprints import fingerprint
from dossel.progress import Progress
from dossel.tracking.names import flat_metrics
from dossel.tracking.run import TrackedRun
from dossel.tuning.searchers import Searcher
from dossel.tuning.space import Space
from dossel.tuning.trials import Trial, save_trial
from dossel.workflows.common.attempt import curves, settings_of
from dossel.workflows.common.compute import Workers
from dossel.workflows.common.idle import load_for_run
from dossel.workflows.common.stages import AnyPipeline, Prepared, Setting, score_name
from dossel.workflows.common.workspace import Workspace
from dossel.workflows.run import examine
from dossel.workflows.tune.settings import heeded
from dossel.workflows.tune.trial import Outcome, Step, TrialWork

_MOST_DEATHS = 3


@dataclass
class Director:
    pipeline: AnyPipeline
    space: Space
    searcher: Searcher
    count: int
    trials: dict[int, Trial]
    folder: Folder
    workspace: Workspace
    setting: Setting
    parent: TrackedRun
    _unfinished: list[Trial] = field(default_factory=list)
    _deaths: Counter[int] = field(default_factory=Counter)
    _ready: tuple[int, Prepared] | None = None
    _kept: Prepared | None = None
    _team: Workers | None = None
    _reach: Callable[[int], None] = field(default=lambda done: None)

    @property
    def curves(self) -> dict[int, list[tuple[float, float]]]:
        return {n: trial.curve for n, trial in self.trials.items() if trial.status != "running"}

    @property
    def left(self) -> int:
        return max(self.count, len(self.trials)) - len(self.curves)

    @property
    def has_work(self) -> bool:
        """Whether a trial waits. One may be lost after Tune has stopped asking for more."""
        return bool(self._ready or self._unfinished)

    def begin(self) -> None:
        """Prepares the first trial, and with it the cubes."""
        self._unfinished = [trial for trial in self.trials.values() if trial.status == "running"]
        if self.trials:
            self.setting.progress.note(f"Resuming after {len(self.curves)} trials")
        for trial in (self.trials[number] for number in self.curves):
            self._close(trial)  # a kill may have come before MLflow heard of its end
        self._ready = self._prepare_next(self.setting)

    @contextmanager
    def directing(self, team: Workers) -> Iterator[None]:
        self._team = team
        try:
            with self.setting.progress.stage("Trials", len(self.curves) + self.left) as self._reach:
                yield
        finally:
            for trial in self.trials.values():
                if trial.status == "running":
                    self._run_of(trial).set_status("KILLED")

    def keep(self) -> None:
        """Publish the pipeline's own cubes, and drop those of other data settings."""
        if self._kept:
            self._kept.keep(self.workspace)
        (self.folder / "data").clear()

    def next_trial(self) -> tuple[int, TrialWork] | None:
        # Ray's tasks would wait behind the running trials, so the driver prepares by itself.
        here = replace(
            self.setting, workers=self.setting.workers.alone(), progress=Progress(show=False)
        )
        ready, self._ready = self._ready or self._prepare_next(here), None
        if ready is None:
            return None
        assert self._team
        return ready[0], TrialWork(ready[1], self._training(ready[0]), self._team)

    def heard(self, number: int, event: Step) -> None:
        trial, epoch = self.trials[number], event.epoch
        trial.curve[epoch.number - 1 :] = [event.standing]
        self._run_of(trial).log_epoch(epoch.number, curves(epoch, self.pipeline), again=event.again)

    def finished(self, number: int, outcome: Outcome) -> None:
        trial = self.trials[number]
        trial.seconds, trial.fault, run = outcome.seconds, outcome.fault, self._run_of(trial)
        if outcome.scores:
            trial.status = "finished"
            trial.score = outcome.scores["overall"][score_name(self.pipeline)]
            run.log_settings({"used": outcome.used}, {})
            run.log_metrics(flat_metrics({"val": outcome.scores}))
        elif trial.curve and not outcome.fault:
            trial.status, trial.score = "stopped", trial.curve[-1][1]
        else:
            trial.status = "failed"
        run.log_metrics([("score", trial.score)])
        save_trial(self.folder / "trials", trial)
        self._close(trial)
        self.searcher.learn(trial)
        self._training(number).clear()
        self.setting.progress.note(_summary(trial, self.count))
        self._reach(len(self.curves))

    def lost(self, number: int) -> None:
        self._deaths[number] += 1
        if self._deaths[number] < _MOST_DEATHS:
            self.setting.progress.note(f"The process of trial {number} was lost. It starts again")
            self._unfinished.append(self.trials[number])
        else:
            fault = f"Its process died {_MOST_DEATHS} times, perhaps for lack of memory."
            self.finished(number, Outcome(fault=fault))

    def _prepare_next(self, setting: Setting) -> tuple[int, Prepared] | None:
        while trial := (self._unfinished.pop(0) if self._unfinished else self._new_trial()):
            run = self._run_of(trial)
            run.set_status("RUNNING")
            try:
                pipeline = load_for_run(self.pipeline, trial.settings)
                run.log_settings(settings_of(pipeline), {})
                return trial.number, self._prepare(pipeline, setting)
            except InputError as error:
                self.finished(trial.number, Outcome(fault=str(error)))
        return None

    def _new_trial(self) -> Trial | None:
        number = len(self.trials) + 1
        if number > self.count or (draws := self.searcher.propose(number)) is None:
            return None
        trial = self.trials[number] = Trial(number, draws, self.space.settings(draws))
        with suppress(InputError):  # it fails when it is prepared
            trial.settings = heeded(self.pipeline, trial.settings)
        save_trial(self.folder / "trials", trial)
        return trial

    def _prepare(self, pipeline: AnyPipeline, setting: Setting) -> Prepared:
        examined = examine(pipeline, setting)
        if pipeline.data == self.pipeline.data:
            self._kept = examined.prepare(self.workspace)
            return self._kept
        # Other data settings would deal the ground anew, and scores must come from the same.
        self._kept = self._kept or examine(self.pipeline, setting).prepare(self.workspace)
        apart = self.folder / "data" / fingerprint(settings_of(pipeline)["data"])
        return examined.prepare(replace(self.workspace, home=apart), self._kept.splits)

    def _training(self, number: int) -> Folder:
        return self.folder / "training" / str(number)

    def _run_of(self, trial: Trial) -> TrackedRun:
        return self.parent.child(trial.number, f"trial {trial.number}")

    def _close(self, trial: Trial) -> None:
        run = self._run_of(trial)
        run.log_settings({}, {"dossel.trial": trial.status, "mlflow.note.content": trial.fault})
        run.set_status("FAILED" if trial.status == "failed" else "FINISHED")


def _summary(trial: Trial, count: int) -> str:
    settings = ", ".join(f"{key}={value}" for key, value in trial.settings.items())
    score = "no score" if trial.score is None else f"{trial.score:.3f}"
    result = {"failed": "failed", "stopped": f"{score}, stopped after epoch {len(trial.curve)}"}
    told = f"{result.get(trial.status, score)} ({settings}) {trial.fault}"
    return f"Trial {trial.number}/{count}: {told.strip()}"
