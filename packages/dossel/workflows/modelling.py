"""The model that a pipeline asks for: what it reads, and the weights that it starts from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from dossel.config.imagery import INDICES
from dossel.config.loading import PipelineSource, load_pipeline
from dossel.config.schema import Model, Pipeline, Train
from dossel.errors import InputError
from dossel.models.encoders import fetch_weights, load_pretrained
from dossel.models.folder import ModelCard, load_card, load_network
from dossel.models.registry import Architecture, Fitted, create_network, family
from dossel.progress import Progress
from dossel.workflows.sites import check_inputs

_FOR_ALL_MODELS = {"name", "inputs", "majority"}
_MOST_CHANNELS_AT_DEPTH = 4096


@dataclass(frozen=True)
class Start:
    """An earlier model that training carries on from."""

    folder: Path
    card: ModelCard


def settle_model(pipeline: Pipeline) -> tuple[Pipeline, Start | None]:
    """Check the model's settings, and fill in `model.inputs` where they are not the user's."""
    model, train = pipeline.model, pipeline.train
    if train.start_from:
        folder = pipeline.folder / Path(train.start_from).expanduser()
        start = Start(folder, load_card(folder))
        kept = vars(start.card.architecture) | {"inputs": start.card.bands}
        unlike = {key for key in Model.model_fields if getattr(model, key) != kept.get(key)}
        _refuse(model, unlike, "with train.start_from, whose model is kept")
        if train.normalise != start.card.normalisation.scope:
            _refuse(train, {"normalise"}, "with train.start_from, whose scaling is kept")
        if isinstance(load_network(folder), Fitted):
            raise InputError(
                f"train.start_from: {folder} holds a {start.card.architecture.name} model, which "
                "cannot be trained further. Fit it anew on all the sites."
            )
        matched = matched_to(pipeline, start.card)
        return load_pipeline(matched, {"model.inputs": start.card.bands}), start
    chosen = family(model.name)
    idle = set(Model.model_fields) - _FOR_ALL_MODELS - set(chosen.settings)
    _refuse(model, idle | ({"inputs"} if chosen.reads else set()), f"on the model {model.name}")
    if model.width * 2**model.depth > _MOST_CHANNELS_AT_DEPTH:
        raise InputError(
            f"model.width {model.width} doubled {model.depth} times is over "
            f"{_MOST_CHANNELS_AT_DEPTH} channels. Lower model.width or model.depth."
        )
    if chosen.reads:
        pipeline = load_pipeline(pipeline, {"model.inputs": list(chosen.reads)})
    check_inputs(pipeline, pipeline.inputs, "The model")
    return pipeline, None


def _refuse(section: Model | Train, keys: set[str], reason: str) -> None:
    for key in sorted(keys.intersection(section.changed())):
        name = f"{type(section).__name__.lower()}.{key}"
        raise InputError(
            f"{name} is {getattr(section, key)}, but has no effect {reason}. Remove it."
        )


def architecture_of(pipeline: Pipeline, dates: int) -> Architecture:
    model = pipeline.model
    if dates < (fewest := family(model.name).fewest_dates):
        raise InputError(
            f"model.name: {model.name} compares {fewest} dates or more, and the sites have "
            f"{dates}. Give more `images`, or choose another model."
        )
    sizes = model.model_dump(
        include={"width", "depth", "differences", "encoder", "trees", "threshold"}
    )
    channels, classes = len(pipeline.inputs) * dates, len(pipeline.data.classes or ())
    return Architecture(model.name, channels, classes, dates=dates, **sizes)


def first_weights(pipeline: Pipeline, dates: int, start: Start | None) -> bytes | None:
    """As safetensors. None where they are random."""
    if start:
        network = load_network(start.folder)
    else:
        architecture = architecture_of(pipeline, dates)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(pipeline.train.seed)
            network = create_network(architecture)
        if not _is_pretrained(pipeline.model):
            return None
        load_pretrained(network, architecture, pipeline.inputs)
    return save({name: tensor.contiguous() for name, tensor in network.state_dict().items()})


def _is_pretrained(model: Model) -> bool:
    return model.pretrained and "pretrained" in family(model.name).settings


def fetch(
    pipeline: PipelineSource, *, overrides: Mapping[str, Any] | None = None, progress: bool = True
) -> list[str]:
    """Download a pipeline's pretrained weights for offline use, and return their names."""
    model = load_pipeline(pipeline, overrides).model
    if not _is_pretrained(model):
        return []
    create_network(Architecture(model.name, 3, 2, encoder=model.encoder))  # checks the name
    Progress(show=progress).note(f"Fetching {model.encoder}")
    fetch_weights(model.encoder)
    return [model.encoder]


def matched_to(pipeline: Pipeline, card: ModelCard) -> Pipeline:
    """Check the bands, add the model's indices, and put the classes in the model's order."""
    data = pipeline.data
    present = {name.lower() for name in data.variables(data.sites[0])}
    if indices := [band for band in card.bands if band in INDICES and band not in present]:
        pipeline = load_pipeline(pipeline, {"data.indices": [*data.indices, *indices]})
    check_inputs(pipeline, card.bands, "The model")
    if not any(site.labels for site in data.sites):
        return pipeline
    classes = data.classes or {}
    if set(classes) != set(card.classes):
        raise InputError(
            f"data.classes names {', '.join(classes) or 'nothing'}, but the model maps "
            f"{', '.join(card.classes)}. "
            "Give the label values of each of those, or leave out `labels`."
        )
    return load_pipeline(pipeline, {"data.classes": {name: classes[name] for name in card.classes}})
