"""The chip model that a pipeline asks for, and the weights that it starts from."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import nn

from dossel.config.chips import ChipPipeline, ChipTrain
from dossel.errors import InputError, suggest
from dossel.models.chips.backbones import (
    STUDY_BACKBONES,
    Backbone,
    checked_backbone,
    timm_name,
    timm_network,
)
from dossel.models.chips.card import ChipCard
from dossel.models.chips.inputs import ChipInputs
from dossel.models.chips.registry import CHIP_MODELS, ChipArchitecture, ChipFamily
from dossel.models.folder import encoder_weights
from dossel.models.weights import RGB, EncoderWeights, fetching
from dossel.workflows.common.idle import refuse_idle

_FROZEN_ENCODER, _TRAINED_ENCODER = "vit_small_patch14_dinov2", "resnet18"
_FROZEN_SIDE, _TRAINED_SIDE = 336, 128
_SMALLEST_SIDE = 32
_NEEDED_KEY = {"features": "features", "coordinates": "latitude", "globe": "latitude"}


@dataclass(frozen=True)
class Choice:
    """A pipeline's `model`, with what it leaves open settled."""

    name: str
    encoder: str | None
    inputs: list[str]
    given: EncoderWeights | None
    pretrained: bool

    @property
    def family(self) -> ChipFamily:
        return CHIP_MODELS[self.name]

    def window(self, train: ChipTrain, native: int) -> int:
        usual = _FROZEN_SIDE if self.family.frozen else _TRAINED_SIDE
        return train.window or train.resize or max(min(native, usual), _SMALLEST_SIDE)

    def groups(self, bands: Sequence[str]) -> list[list[int]]:
        """A frozen backbone takes its own bands first, and the others in sets of the same size."""
        own = [name.lower() for name in (self.given.bands if self.given else RGB)]
        names = [name.lower() for name in bands]
        order = sorted(
            range(len(names)), key=lambda i: own.index(names[i]) if names[i] in own else len(own)
        )
        size = len(own)
        return [
            (order[start : start + size] + order * size)[:size]
            for start in range(0, len(order), size)
        ]

    def weights(self, side: int) -> EncoderWeights | None:
        if self.given or not (self.pretrained and self.encoder):
            return self.given
        with fetching(self.encoder):
            network = timm_network(self.encoder, len(RGB), side, pretrained=True)
        return EncoderWeights(self.encoder, network.state_dict())


def continued_model(pipeline: ChipPipeline, card: ChipCard) -> Choice:
    """The model of train.start_from, whose settings the pipeline may only repeat."""
    plan, model, train = card.architecture, pipeline.model, pipeline.train
    if CHIP_MODELS[plan.name].searched:
        raise InputError(
            f"train.start_from holds a {plan.name} model, which cannot be trained further. "
            "Fit it anew on all the rows."
        )
    if model.changed():
        own = choose_model(pipeline)
        if (own.name, own.encoder, own.inputs) != (plan.name, plan.encoder, list(plan.inputs)):
            refuse_idle(model, set(model.changed()), "with train.start_from, whose model is kept")
    sizes = {"window": plan.window, "resize": card.side}
    unlike = {key for key, size in sizes.items() if getattr(train, key) != size}
    refuse_idle(train, unlike, "with train.start_from, whose sizes are kept")
    return Choice(plan.name, plan.encoder, list(plan.inputs), None, False)


def choose_model(pipeline: ChipPipeline) -> Choice:
    """Refuses what cannot work."""
    model, data, name = pipeline.model, pipeline.data, pipeline.model.name
    given = encoder_weights(pipeline.folder, model.weights)
    encoder = model.encoder
    if name not in CHIP_MODELS:
        if not timm_name(name):
            hint = suggest(name, [*CHIP_MODELS, *STUDY_BACKBONES])
            raise InputError(
                f"model.name: '{name}' is no chip model, and no backbone of timm's. {hint}"
            )
        name, encoder = "cnn", name
    family = CHIP_MODELS[name]

    offered = ["features"] * bool(data.features) if "inputs" in family.settings else []
    if name == "fusionnet":
        offered += ["region"] * bool(data.region) + ["area"] * bool(data.area)
    inputs: list[str] = offered if model.inputs is None else list(dict.fromkeys(model.inputs))
    for kind in inputs:
        if not getattr(data, key := _NEEDED_KEY.get(kind, kind)):
            raise InputError(f"model.inputs has {kind}, which needs data.{key}. Add that key.")
    if name == "regionmodel" and not data.region:
        raise InputError("model.name is regionmodel, which needs data.region. Add that key.")
    if not data.image:
        if not (family.frozen and inputs):
            raise InputError(
                f"data.image is absent, so the model {name} has nothing to read. Add it, or take "
                "`forest` or `logistic` with data.features or `model.inputs: coordinates`."
            )
        return Choice(name, None, inputs, None, False)
    usual = "vgg16" if name == "tagger" else _FROZEN_ENCODER if family.frozen else _TRAINED_ENCODER
    encoder = checked_backbone(encoder or (given.encoder if given else usual))
    return Choice(name, encoder, inputs, given, model.pretrained)


def first_network(
    choice: Choice, plan: ChipArchitecture, bands: Sequence[str], seed: int
) -> tuple[nn.Module, int]:
    """The network, or a frozen model's embedder; and how many values it gives for a chip."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        try:
            network = (plan.embedder() if choice.family.frozen else None) or plan.build()
            frames = torch.zeros(1, plan.dates, plan.bands, plan.window, plan.window)
            context = torch.zeros(1, plan.dates + 4 + plan.features).index_fill(
                1, torch.tensor(0), 1
            )
            with torch.no_grad():
                width = network.eval()(ChipInputs.of(frames, context, plan.dates)).shape[1]
        except (RuntimeError, ValueError, AssertionError, TypeError) as error:
            raise InputError(
                f"model.encoder: {plan.encoder} cannot take chips of {plan.window} pixels "
                f"({error!s:.150}). Set train.window to a size that it takes, such as 224."
            ) from None
    backbones = [one for one in network.modules() if isinstance(one, Backbone)]
    if weights := choice.weights(backbones[0].side):
        seen = weights.bands if choice.family.frozen else bands
        for backbone in backbones:
            weights.load_into(backbone.network, seen, plan.dates if plan.joining == "stack" else 1)
    return network, width
