"""The model folder: weights as safetensors, and a JSON card with all else that mapping needs."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from dossel.errors import InputError
from dossel.models.registry import Architecture, create_network
from dossel.sampling.normalisation import Normalisation

FORMAT_VERSION = 1
CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"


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


def save_model(folder: Path, card: ModelCard, weights: Mapping[str, Tensor]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {name: tensor.contiguous() for name, tensor in weights.items()}
    (folder / WEIGHTS_FILE).write_bytes(
        save(tensors)
    )  # save_file would leave it unreadable to others
    content = {"format_version": FORMAT_VERSION, **asdict(card)}
    (folder / CARD_FILE).write_text(json.dumps(content, indent=2))


def load_card(folder: Path) -> ModelCard:
    path = folder / CARD_FILE
    try:
        content = json.loads(path.read_bytes())
        version = content.pop("format_version")
        if version <= FORMAT_VERSION:
            content["architecture"] = Architecture(**content["architecture"])
            content["normalisation"] = Normalisation(**content["normalisation"])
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
    network = create_network(load_card(folder).architecture)
    path = folder / WEIGHTS_FILE
    try:
        network.load_state_dict(load_file(path))
    except (OSError, SafetensorError, RuntimeError, IndexError) as error:
        raise InputError(
            f"{path} is missing, damaged or from another model ({error!s:.200}). "
            "Copy the whole model folder again."
        ) from None
    return network.eval()
