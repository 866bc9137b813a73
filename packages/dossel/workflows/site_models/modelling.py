"""The model that a pipeline asks for: what it reads, and the weights that it starts from."""

from dataclasses import dataclass
from pathlib import Path

import torch

from dossel.config.chips import ChipPipeline
from dossel.config.imagery import INDICES
from dossel.config.loading import load_sites
from dossel.config.schema import Model, Pipeline
from dossel.cube.store.folders import DiskFolder, Folder
from dossel.errors import InputError
from dossel.models.folder import (
    ModelCard,
    encoder_weights,
    load_card,
    load_network,
    weights_as_bytes,
)
from dossel.models.registry import Architecture, family
from dossel.models.segmentation.encoders import encoder_of, fetch_weights
from dossel.workflows.common.idle import refuse_idle
from dossel.workflows.common.model_sources import local_model
from dossel.workflows.site_models.sites import check_inputs

_MOST_CHANNELS_AT_DEPTH = 4096


@dataclass(frozen=True)
class Start:
    """An earlier model that training carries on from."""

    folder: Path
    card: ModelCard


def start_folder(pipeline: Pipeline | ChipPipeline, out: Folder) -> Path | None:
    if not pipeline.train.start_from:
        return None
    folder = local_model(pipeline.train.start_from, pipeline.folder, out)
    if isinstance(out, DiskFolder) and folder.resolve() == (out.path / "model").resolve():
        raise InputError(f"{folder} is trained further, and would be lost. Give another --out.")
    return folder


def settle_model(pipeline: Pipeline, out: Folder) -> tuple[Pipeline, Start | None]:
    """Check the model's settings, and fill in `model.inputs` where they are not the user's."""
    model, train = pipeline.model, pipeline.train
    if folder := start_folder(pipeline, out):
        start = Start(folder, load_card(folder))
        kept = vars(start.card.architecture) | {
            "inputs": start.card.bands,
            "majority": start.card.majority,
        }
        # A pipeline that is trained further still says where its first model started.
        kept |= {"pretrained": model.pretrained, "weights": model.weights}
        unlike = {key for key in Model.model_fields if getattr(model, key) != kept.get(key)}
        refuse_idle(model, unlike, "with train.start_from, whose model is kept")
        if train.normalise != start.card.normalisation.scope:
            refuse_idle(train, {"normalise"}, "with train.start_from, whose scaling is kept")
        if family(start.card.architecture.name).fitted:
            raise InputError(
                f"train.start_from: {folder} holds a {start.card.architecture.name} model, which "
                "cannot be trained further. Fit it anew on all the sites."
            )
        matched = matched_to(pipeline, start.card)
        return load_sites(matched, {"model.inputs": start.card.bands}), start
    chosen = family(model.name)
    if model.width * 2**model.depth > _MOST_CHANNELS_AT_DEPTH:
        raise InputError(
            f"model.width {model.width} doubled {model.depth} times is over "
            f"{_MOST_CHANNELS_AT_DEPTH} channels. Lower model.width or model.depth."
        )
    if (given := encoder_weights(pipeline.folder, model.weights)) and not model.changed("encoder"):
        pipeline = load_sites(pipeline, {"model.encoder": given.encoder})
    if chosen.reads:
        pipeline = load_sites(pipeline, {"model.inputs": list(chosen.reads)})
    check_inputs(pipeline, pipeline.inputs, "The model")
    return pipeline, None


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
            network = architecture.build()
        if not is_pretrained(pipeline.model):
            return None
        given = encoder_weights(pipeline.folder, pipeline.model.weights)
        weights = given or fetch_weights(architecture.encoder)
        weights.load_into(encoder_of(network), pipeline.inputs, dates)
    return weights_as_bytes(network.state_dict())


def is_pretrained(model: Model) -> bool:
    return bool(model.pretrained or model.weights) and "pretrained" in family(model.name).settings


def matched_to(pipeline: Pipeline, card: ModelCard) -> Pipeline:
    """Check the bands, add the model's indices, and put the classes in the model's order."""
    data = pipeline.data
    present = {name.lower() for name in data.variables(data.sites[0])}
    if indices := [band for band in card.bands if band in INDICES and band not in present]:
        pipeline = load_sites(pipeline, {"data.indices": [*data.indices, *indices]})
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
    return load_sites(pipeline, {"data.classes": {name: classes[name] for name in card.classes}})
