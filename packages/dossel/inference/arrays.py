"""Applies a saved model to arrays in memory, in physical units and with NaN where masked."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dossel.chips.images import Frames
from dossel.config.schema import Map
from dossel.cube.codes import UNLABELLED
from dossel.cube.grid import Box
from dossel.cube.store.layout import Band
from dossel.errors import InputError, listing
from dossel.inference.chips import Scorer, region_positions, task_of
from dossel.inference.loading import LazyNetwork
from dossel.inference.mapper import Mapper, decide
from dossel.inference.tiles import stitch, tile_groups
from dossel.models.chips.card import ChipCard
from dossel.models.chips.inputs import context_of
from dossel.models.folder import ModelCard, load_any_card, load_network
from dossel.sampling.survey import SAMPLED_PIXELS, sample_pixels
from dossel.training.device import repeatable

type ArrayModel = MapModel | ChipModel
type Arrays = Mapping[str, NDArray[Any]]
type Tensors = dict[str, tuple[str, tuple[int, ...]]]
"""The type and shape of each. -1 stands for any size."""


def array_model(folder: Path) -> ArrayModel:
    card, network = load_any_card(folder), LazyNetwork(load_network(folder))
    return ChipModel(card, network) if isinstance(card, ChipCard) else MapModel(card, network)


def signature(card: ModelCard | ChipCard) -> tuple[Tensors, Tensors]:
    """The inputs and the outputs."""
    classes = len(card.classes)
    if isinstance(card, ModelCard):
        return {"images": ("float32", (-1, card.dates, len(card.bands), -1, -1))}, {
            "classes": ("uint8", (-1, -1, -1)),
            "percent": ("uint8", (-1, classes, -1, -1)),
        }
    plan = card.architecture
    inputs = {
        "images": plan.encoder and ("float32", (-1, plan.dates, len(card.bands), -1, -1)),
        "features": plan.features and ("float64", (-1, plan.features)),
        "places": card.reads_places and ("float64", (-1, 2)),
        "regions": card.regions and ("str", (-1,)),
        "hectares": "area" in plan.inputs and ("float64", (-1,)),
    }
    outputs: Tensors = {"predicted": ("str", (-1,)), "probabilities": ("float32", (-1, classes))}
    return {name: kind for name, kind in inputs.items() if isinstance(kind, tuple)}, outputs


@dataclass(frozen=True)
class MapModel:
    card: ModelCard
    network: LazyNetwork

    def predict(self, model_input: Arrays, params: object = None) -> Arrays:
        """Each image is a site: it is scaled and tiled as `dossel predict` would."""
        with repeatable(threads=1):
            maps = np.stack([self._map(image.swapaxes(0, 1)) for image in model_input["images"]])
        return {"classes": maps[:, 0], "percent": maps[:, 1:]}

    def _map(self, image: NDArray[np.float32]) -> NDArray[np.uint8]:
        card, tiling = self.card, Map()
        valid, whole = np.isfinite(image).all(axis=(0, 1)), Box(0, 0, *image.shape[2:])
        bands = [Band(name, "float32") for name in card.bands]
        unlabelled = np.full(whole.shape, UNLABELLED, np.uint8)
        layers = zip(bands, image, strict=True)
        sample, _ = sample_pixels(whole, valid, unlabelled, layers, SAMPLED_PIXELS / valid.size)
        scaling = card.normalisation.scaling(sample, bands)
        mapper = Mapper(self.network, len(card.classes), tiling.overlap, majority=card.majority)
        parts = (
            (group, mapper.sums(group, image[..., *at], valid[at], scaling))
            for group in tile_groups(whole, tiling.tile, tiling.overlap)
            for at in [group.box.slices]
        )
        layered = np.empty((1 + len(card.classes), *whole.shape), np.uint8)
        for piece in (decide(*part) for part in stitch(parts)):
            layered[:, *piece.box.slices] = [piece.classes, *piece.percent]
        return layered


@dataclass(frozen=True)
class ChipModel:
    card: ChipCard
    network: LazyNetwork

    def predict(self, model_input: Arrays, params: object = None) -> Arrays:
        card, count = self.card, len(next(iter(model_input.values())))
        chips, present = np.zeros((count, 0), np.float32), np.ones((count, 1), bool)
        if "images" in model_input:
            images = model_input["images"]
            valid = np.isfinite(images).all(axis=2)
            if card.scaling and card.scaling.eight_bit:
                images = np.nan_to_num(images).clip(0, 255).round().astype(np.uint8)
            frames = (Frames(*chip, card.bands) for chip in zip(images, valid, strict=True))
            chips = np.stack([chip.resized(card.side) for chip in frames])
            present = valid.any(axis=(2, 3))
        context = context_of(
            present,
            self._regions(list(model_input.get("regions", [""] * count))),
            model_input.get("places", np.full((count, 2), np.nan)),
            model_input.get("hectares", np.full(count, np.nan)),
            card.features(model_input.get("features", np.zeros((count, 0)))),
        )
        marks = np.zeros((count, len(card.classes)), bool)
        with repeatable(threads=1):
            shares = Scorer(self.network, task_of(card)).probabilities_of((chips, marks, context))
        return {"predicted": np.array(card.names(card.decide(shares))), "probabilities": shares}

    def _regions(self, names: list[str]) -> NDArray[np.int64]:
        positions = region_positions(self.card, names)
        if self.card.regions and (positions < 0).any():
            unknown = names[positions.argmin()]
            raise InputError(f"The region '{unknown}' is none of {listing(self.card.regions)}.")
        return positions
