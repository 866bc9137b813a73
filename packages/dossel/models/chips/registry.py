"""The one table of chip models."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from torch import nn

from dossel.models.chips.backbones import Backbone, FlatVgg, whole_patches
from dossel.models.chips.baselines import Baseline
from dossel.models.chips.frozen import Embedder, Frozen, Head, LinearHead
from dossel.models.chips.inputs import extras_width
from dossel.models.chips.networks import Classifier, Dates, FusionNet, RegionModel

_VIEW_SIDE = 168


@dataclass(frozen=True)
class ChipArchitecture:
    """All that is needed to build a model again before loading its weights."""

    name: str
    classes: int
    encoder: str | None = None
    """None where no image is read."""
    bands: int = 3
    dates: int = 1
    window: int = 128
    joining: str = "mean"
    inputs: list[str] = field(default_factory=list)
    regions: int = 0
    features: int = 0
    tagging: bool = False
    groups: list[list[int]] = field(default_factory=lambda: [[0, 1, 2]])
    """The bands that a frozen backbone sees together."""
    embedding: int = 0
    """How many values it gives for a chip."""
    remembered: int = 0
    """How many training rows a baseline keeps the place of."""
    head_only: bool = False

    def build(self) -> nn.Module:
        network = CHIP_MODELS[self.name].build(self)
        if not isinstance(network, Head) or self.head_only:
            return network
        return Frozen(self.embedder(), network)

    def embedder(self) -> Embedder | None:
        if self.encoder is None:
            return None
        side = whole_patches(self.encoder, min(self.window, _VIEW_SIDE))
        return Embedder(
            Backbone(self.encoder, len(self.groups[0]), side), self.groups, self.tagging
        )

    @property
    def extras(self) -> int:
        return extras_width(self.inputs, self.regions, self.features)


def _dates(plan: ChipArchitecture) -> Dates:
    assert plan.encoder
    channels = plan.bands * (plan.dates if plan.joining == "stack" else 1)
    return Dates(Backbone(plan.encoder, channels, plan.window), plan.joining)


def _cnn(plan: ChipArchitecture) -> nn.Module:
    return Classifier(_dates(plan), plan.classes)


def _lrcn(plan: ChipArchitecture) -> nn.Module:
    return _cnn(replace(plan, joining="lstm"))


def _tagger(plan: ChipArchitecture) -> nn.Module:
    dates = Dates(FlatVgg(plan.bands, plan.window), "mean", nn.BatchNorm2d(plan.bands))
    return Classifier(dates, plan.classes)


def _fusionnet(plan: ChipArchitecture) -> nn.Module:
    return FusionNet(_dates(plan), plan.classes, plan.inputs, plan.regions, plan.extras)


def _regionmodel(plan: ChipArchitecture) -> nn.Module:
    member = _fusionnet if plan.inputs else _cnn
    return RegionModel([member(plan) for _ in range(plan.regions)], plan.classes)


def _probe(plan: ChipArchitecture) -> nn.Module:
    return LinearHead(
        plan.embedding, plan.extras, plan.classes, plan.inputs, plan.regions, plan.tagging
    )


def _baseline(plan: ChipArchitecture) -> nn.Module:
    sizes = plan.embedding + plan.extras, plan.classes, plan.inputs, plan.regions
    return Baseline(plan.name, *sizes, tagging=plan.tagging, remembered=plan.remembered)


class ChipFamily(NamedTuple):
    build: Callable[[ChipArchitecture], nn.Module]
    settings: tuple[str, ...]
    """The keys of a pipeline's `model` that it heeds, beside `pretrained` and `weights`."""
    frozen: bool = False
    searched: bool = False
    """Whether it is fitted by a grid search, and not by gradients."""


_BASELINE = ChipFamily(_baseline, ("encoder", "inputs", "grid", "nearest"), True, True)
CHIP_MODELS = {
    "probe": ChipFamily(_probe, ("encoder", "inputs"), frozen=True),
    "cnn": ChipFamily(_cnn, ("encoder", "dates")),
    "lrcn": ChipFamily(_lrcn, ("encoder",)),
    "tagger": ChipFamily(_tagger, ()),
    "fusionnet": ChipFamily(_fusionnet, ("encoder", "dates", "inputs")),
    "regionmodel": ChipFamily(_regionmodel, ("encoder", "dates", "inputs")),
    "forest": _BASELINE,
    "logistic": _BASELINE,
}
