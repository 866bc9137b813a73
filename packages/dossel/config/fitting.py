"""The settings of the training loop, which all tasks share."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from dossel.config.values import AnyCase, Positive, Section, Text

Optimiser = Annotated[Literal["muon", "adamw", "adam", "nadam", "rmsprop", "sgd"], AnyCase]


class Fitting(Section):
    epochs: int = Field(10, ge=1, le=100_000)
    """Epochs to train."""
    batch: int = Field(16, ge=1, le=4096)
    """Windows or chips in a step, over all workers together."""
    optimiser: Optimiser | None = None
    """`muon`, `adamw`, `adam`, `nadam`, `rmsprop`, or `sgd` with momentum 0.9."""
    lr: Positive | None = None
    """The highest learning rate. By default it follows the optimiser, the model and the data."""
    schedule: Annotated[Literal["cosine", "constant", "plateau", "score_plateau"], AnyCase] = (
        "cosine"
    )
    """`cosine` after a warm-up, `constant`, or a tenth at each `plateau` or `score_plateau`."""
    plateau: int = Field(10, ge=1)
    """Epochs without a lower validation loss, or a higher score, that make a plateau."""
    stop_after: int | None = Field(None, ge=1)
    """Ends training after this many epochs without a higher validation score."""
    tolerance: float = Field(0.03, ge=0, le=1)
    """The weights kept are the last that score within this of the best. 0 keeps the best."""
    weight_decay: float = Field(0.01, ge=0, allow_inf_nan=False)
    """An L2 penalty for `adam`, `rmsprop` and `sgd`, and decoupled decay for the others."""
    clip: Positive | None = None
    """The largest norm of a step's gradient."""
    start_from: Text | None = None
    """A model to train further, as `predict` takes it. Its inputs, classes and scaling are kept."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the first weights, the samples and their augmentation."""

    @model_validator(mode="after")
    def _plateau_fits(self) -> Self:
        if "plateau" not in self.schedule:
            self.refuse(["plateau"], f"with `schedule: {self.schedule}`")
        return self
