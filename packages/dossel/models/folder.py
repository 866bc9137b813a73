"""The model folder: weights as safetensors, and a JSON card with all else that mapping needs."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from dossel.errors import InputError
from dossel.models.chips.backbones import Backbone
from dossel.models.chips.card import ChipCard
from dossel.models.registry import Architecture
from dossel.models.weights import EncoderWeights, read_weights
from dossel.sampling.normalisation import Normalisation

FORMAT_VERSION = 1
CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
SPLITS_FILE = "splits.json"


@dataclass(frozen=True)
class ModelCard:
    task: str
    architecture: Architecture
    bands: list[str]
    dates: int
    classes: list[str]
    normalisation: Normalisation
    pixel_metres: float
    majority: int = 1
    """The side of the majority filter over its maps."""
    ground: list[list[float]] = field(default_factory=list)
    """West, south, east and north of each site that it learnt from."""


def weights_as_bytes(weights: Mapping[str, Tensor]) -> bytes:
    return save({name: tensor.contiguous() for name, tensor in weights.items()})


def save_model(folder: Path, card: ModelCard | ChipCard, weights: Mapping[str, Tensor]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # safetensors' own save_file would leave it unreadable to others.
    (folder / WEIGHTS_FILE).write_bytes(weights_as_bytes(weights))
    content = {"format_version": FORMAT_VERSION, **asdict(card)}
    (folder / CARD_FILE).write_text(json.dumps(content, indent=2))


def save_splits(folder: Path, record: object) -> None:
    """What the model learnt from and was tested on. Only retraining needs it."""
    (folder / SPLITS_FILE).write_text(json.dumps(record))


def load_splits(folder: Path) -> Any:
    try:
        return json.loads((folder / SPLITS_FILE).read_bytes())
    except (OSError, ValueError):
        raise InputError(
            f"The champion has no sound {SPLITS_FILE}, so its test data is not known. Train a "
            "model with `dossel run`, and name it with `dossel champion --to`."
        ) from None


def load_card(folder: Path) -> ModelCard:
    if isinstance(card := load_any_card(folder), ChipCard):
        raise InputError(f"{folder} holds a model for {card.task}. Give one for segmentation.")
    return card


def load_chip_card(folder: Path) -> ChipCard:
    if isinstance(card := load_any_card(folder), ModelCard):
        raise InputError(f"{folder} holds a model for {card.task}. Give a pipeline with `sites`.")
    return card


def load_any_card(folder: Path) -> ModelCard | ChipCard:
    path = folder / CARD_FILE
    try:
        content = json.loads(path.read_bytes())
        version = content.pop("format_version")
        if version <= FORMAT_VERSION:
            if content["task"] != "segmentation":
                return ChipCard.of(content)
            content["architecture"] = Architecture(**content["architecture"])
            content["normalisation"] = Normalisation.of(content["normalisation"])
            return ModelCard(**content)
    except OSError:
        raise InputError(
            f"{folder} is not a model folder: it has no {CARD_FILE}. "
            "Give the `model` folder that `dossel run` wrote."
        ) from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Copy the model folder again.") from None
    raise InputError(
        f"{path} has model format {version}, and this Dossel reads up to {FORMAT_VERSION}. "
        "Upgrade Dossel."
    )


def load_network(folder: Path) -> nn.Module:
    network = load_any_card(folder).architecture.build()
    path = folder / WEIGHTS_FILE
    try:
        network.load_state_dict(load_file(path))
    except (OSError, SafetensorError, RuntimeError, IndexError) as error:
        raise InputError(
            f"{path} is missing, damaged or from another model ({error!s:.200}). "
            "Copy the whole model folder again."
        ) from None
    return network.eval()


def encoder_weights(folder: Path, weights: str | None) -> EncoderWeights | None:
    """What `model.weights` names: a file, or a chip model's folder."""
    if not weights:
        return None
    path = folder / Path(weights).expanduser()
    if not path.is_dir():
        return read_weights(path)
    card = load_any_card(path)
    backbones = [one for one in load_network(path).modules() if isinstance(one, Backbone)]
    if (
        not isinstance(card, ChipCard)
        or len(backbones) != 1
        or card.architecture.joining == "stack"
    ):
        raise InputError(
            f"model.weights: {path} holds no single backbone for one date. Give the folder of a "
            "cnn, lrcn or fusionnet model."
        )
    bands = [card.bands[i] for i in card.architecture.groups[0]] if card.frozen else card.bands
    return EncoderWeights(backbones[0].name, backbones[0].network.state_dict(), bands)
