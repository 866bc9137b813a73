"""Random forest and logistic regression: one binary model for each class, kept as arrays."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from dossel.models.chips.frozen import Head
from dossel.models.chips.inputs import ChipInputs
from dossel.models.forest import Forest
from dossel.parallel import Threads

FOLDS = 5
_WEIGHTS = {"class_weight": [None, "balanced"]}
GRIDS: dict[tuple[str, str], dict[str, list[Any]]] = {
    ("forest", "small"): {"n_estimators": [70], "min_samples_leaf": [1, 4], **_WEIGHTS},
    ("forest", "study"): {
        "n_estimators": [10, 40, 70, 100],
        "max_depth": [None, 10, 30, 50, 70, 90, 110],
        "min_samples_leaf": [1, 2, 4],
        **_WEIGHTS,
    },
    ("logistic", "small"): {"alpha": [10, 1000, 100, 0.1], **_WEIGHTS},
    ("logistic", "study"): {"alpha": [10, 1, 0.01, 0.001, 0], **_WEIGHTS},  # 1 / C
}
_SURE = 0.5
_NEVER = -30.0


class Baseline(Head):
    places: Tensor
    labels: Tensor
    """Of the training rows, for the fallback to the nearest. Empty without it."""

    def __init__(
        self,
        name: str,
        width: int,
        classes: int,
        kinds: Sequence[str],
        regions: int,
        *,
        tagging: bool,
        remembered: int,
    ) -> None:
        super().__init__(width, kinds, regions)
        self.name, self.tagging = name, tagging
        self.members = nn.ModuleList(
            Forest(2) if name == "forest" else nn.Linear(width, 1) for _ in range(classes)
        )
        self.register_buffer("places", torch.zeros(remembered, 2))
        self.register_buffer("labels", torch.zeros(remembered, dtype=torch.int64))

    def search(
        self,
        inputs: ChipInputs,
        marks: NDArray[np.bool_],
        folds: NDArray[np.int64],
        grid: str,
        seed: int,
        track: Callable[[Iterable[dict[str, Any]]], Iterable[dict[str, Any]]] = iter,
    ) -> list[dict[str, Any]]:
        """Fit each class with the settings that give it the best macro F1, and return those."""
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.linear_model import LogisticRegression
        from sklearn.model_selection import GridSearchCV, PredefinedSplit

        warnings.filterwarnings("ignore", category=ConvergenceWarning)
        self.standardise(inputs)
        columns, settings = self.columns(inputs).numpy(), GRIDS[self.name, grid]
        if len(self.places):
            self.places, self.labels = inputs.places.clone(), torch.from_numpy(marks.argmax(axis=1))

        def fit(position: int) -> dict[str, Any]:
            member, own = self.members[position], marks[:, position]
            chosen = {key: values[0] for key, values in settings.items()}
            if isinstance(member, Forest):
                model = RandomForestClassifier(random_state=seed)
            else:
                model = LogisticRegression(max_iter=1000)
            if min(len(set(folds[own])), len(set(folds[~own]))) > 1:
                cv = PredefinedSplit(folds)
                tried = GridSearchCV(model, settings, scoring="f1_macro", cv=cv, refit=False)
                chosen = tried.fit(columns, own).best_params_
            _take(member, model.set_params(**chosen), columns, own)
            return chosen

        return list(track(Threads()(fit, range(len(self.members)))))

    def forward(self, inputs: ChipInputs) -> Tensor:
        columns = self.columns(inputs)
        with torch.autocast(columns.device.type, enabled=False):
            shares = torch.stack([_share(member, columns) for member in self.members], dim=1)
        shares = shares.clamp(1e-6, 1 - 1e-6)
        if self.tagging:
            return shares.logit()
        unsure, shares = shares.amax(dim=1) <= _SURE, shares / shares.sum(dim=1, keepdim=True)
        if len(self.places):
            nearest = functional.one_hot(self._nearest(inputs.places), len(self.members))
            shares = torch.where(unsure[:, None], (shares + nearest) / 2, shares)
        return shares.log()

    def _nearest(self, places: Tensor) -> Tensor:
        """By the haversine formula. A row at the very same place is passed over."""
        here, there = places.double().deg2rad()[:, None], self.places.double().deg2rad()
        north, east = ((here - there) / 2).sin().square().unbind(2)
        apart = north + here[..., 0].cos() * there[:, 0].cos() * east
        return self.labels[apart.masked_fill(apart == 0, torch.inf).argmin(dim=1)]


@torch.no_grad()
def _take(member: nn.Module, model: Any, columns: NDArray[Any], own: NDArray[np.bool_]) -> None:
    if isinstance(member, Forest):
        member.take(model.fit(columns, own.astype(np.uint8)))
        return
    if own.any() and not own.all():
        weight, bias = model.fit(columns, own).coef_, model.intercept_
    else:
        weight, bias = np.zeros((1, columns.shape[1])), [-_NEVER if own.any() else _NEVER]
    member.load_state_dict({"weight": torch.tensor(weight), "bias": torch.tensor(bias)})


def _share(member: nn.Module, columns: Tensor) -> Tensor:
    if isinstance(member, Forest):
        return member.shares_of(columns)[:, 1]
    return member(columns)[:, 0].sigmoid()  # type: ignore[no-any-return]
