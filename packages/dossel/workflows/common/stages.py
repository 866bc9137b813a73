"""The stages that every task goes through. `run`, `tune` and `retrain` are built from them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self

from torch import Tensor

from dossel.config.chips import ChipPipeline
from dossel.config.schema import Pipeline
from dossel.cube.store.folders import Folder
from dossel.fingerprints import fingerprint
from dossel.progress import Progress
from dossel.report.drawing import Picture
from dossel.sampling.chip_plan import ChipPlan
from dossel.sampling.plan import Plan
from dossel.sampling.splits import Split
from dossel.training.checkpoint import Checkpoint, Epoch, kept_epoch
from dossel.training.loop import Recipe
from dossel.workflows.common.compute import Workers
from dossel.workflows.common.fitting import Trainer
from dossel.workflows.common.workspace import Workspace

type AnyPipeline = Pipeline | ChipPipeline
type Metrics = dict[str, Any]


def score_name(pipeline: AnyPipeline) -> str:
    """The key of metrics.json by which its models are ranked."""
    if isinstance(pipeline, ChipPipeline):
        return "f2" if pipeline.task == "tagging" else pipeline.train.score
    return "found_again" if pipeline.task == "pretraining" else "macro_f1"


class Memo:
    """Lets pipelines with the same data share the work on it."""

    def __init__(self) -> None:
        self._made: dict[str, Any] = {}

    def __call__[T](self, key: object, make: Callable[[], T]) -> T:
        if (digest := fingerprint(key)) not in self._made:
            self._made[digest] = make()
        made: T = self._made[digest]
        return made


@dataclass(frozen=True)
class Setting:
    """What a command gives to each pipeline that it works on."""

    home: Folder
    workers: Workers
    progress: Progress
    memo: Memo = field(default_factory=Memo)
    comparing: bool = False
    """Whether models are to be compared on validation data, so that none may learn from it."""


@dataclass(frozen=True)
class Learnt:
    weights: dict[str, Tensor]
    facts: dict[str, str] = field(default_factory=dict)
    history: list[Epoch] = field(default_factory=list)
    used: dict[str, object] = field(default_factory=dict)
    """What the defaults came to."""
    seconds: float = 0

    @classmethod
    def of(
        cls, checkpoint: Checkpoint, recipe: Recipe, plan: Plan | ChipPlan, samples: str
    ) -> Self:
        history = checkpoint.history
        fact = (
            f"{len(history)} epochs of {recipe.steps} steps, each of {recipe.batch} {samples}; "
            f"{recipe.optimiser} at {recipe.lr}, {recipe.schedule.name}; seed {recipe.seed}. "
            f"The weights are those of epoch {kept_epoch(history).number}."
        )
        used = {"optimiser": recipe.optimiser, "lr": recipe.lr}
        sizes = {"window": plan.window, "steps": plan.steps}
        seconds = sum(epoch.seconds for epoch in history)
        return cls(checkpoint.best_weights, {"Training": fact}, history, {**used, **sizes}, seconds)


@dataclass(frozen=True)
class Conclusion:
    metrics: Metrics
    pictures: Mapping[str, Picture]
    areas: dict[str, Any] = field(default_factory=dict)
    maps: dict[str, str] = field(default_factory=dict)
    """The file of each, in the output folder."""
    model: str = "model"
    """Its name in the output folder."""
    has_predictions: bool = False


class Examined(Protocol):
    """A pipeline whose inputs have passed all checks that need no pixels."""

    @property
    def data(self) -> str:
        """A digest of the inputs' content."""

    def prepare(self, workspace: Workspace, splits: Any = None) -> "Prepared":
        """Build cubes or chips, and settle the splits: after an earlier model's, if given."""


class Prepared(Protocol):
    """All that training needs, and light enough to send to another node."""

    @property
    def pipeline(self) -> AnyPipeline: ...

    @property
    def first(self) -> bytes | None:
        """The first weights, as safetensors. None where they are random."""

    @property
    def splits(self) -> Any:
        """Their record, as JSON."""

    def learn(self, trainer: Trainer) -> Learnt: ...

    def validate(self, learnt: Learnt, workers: Workers) -> Metrics:
        """The `val` entry of metrics.json. Test data is not touched."""

    def conclude(
        self, learnt: Learnt, facts: Mapping[str, str], workspace: Workspace, setting: Setting
    ) -> Conclusion:
        """Stage the model, its predictions, the scores and the report."""

    def keep(self, workspace: Workspace) -> None:
        """Publish the cubes or chips, in place of earlier ones."""

    def score(self, model: Path, split: Split, workspace: Workspace, setting: Setting) -> Metrics:
        """Any saved model's entry of metrics.json, on a split of this data."""
