"""The weights that an encoder starts from: timm's, SeCo's, or those of an earlier run."""

import json
import pickle
import re
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from dossel.errors import InputError, without_credentials

FORMAT_VERSION = 1
RGB = "red", "green", "blue"
_SECO_LAYERS = {
    "0": "conv1",
    "1": "bn1",
    "4": "layer1",
    "5": "layer2",
    "6": "layer3",
    "7": "layer4",
}


@dataclass(frozen=True)
class EncoderWeights:
    encoder: str
    tensors: Mapping[str, Tensor]
    """Under timm's names."""
    bands: Sequence[str] = RGB

    def load_into(self, network: nn.Module, bands: Sequence[str], dates: int = 1) -> None:
        """The first convolution is rebuilt for these bands and dates."""
        own, tensors = network.state_dict(), dict(self.tensors)
        for name in own:
            if (
                name in tensors
                and tensors[name].shape[1:2] == (len(self.bands),)
                and own[name].ndim == 4
            ):
                tensors[name] = widened_stem(tensors[name], bands, dates, self.bands)
                break
        for name in (name for name in own if not name.endswith("num_batches_tracked")):
            if name not in tensors or tensors[name].shape != own[name].shape:
                raise InputError(
                    f"model.weights: these weights of {self.encoder} have no {name} of shape "
                    f"{tuple(own[name].shape)}. Keep model.encoder and train.window as they were."
                )
        network.load_state_dict({name: tensors.get(name, value) for name, value in own.items()})

    def save(self, path: Path) -> None:
        facts = {"format_version": FORMAT_VERSION, "encoder": self.encoder, "bands": self.bands}
        tensors = {name: tensor.contiguous() for name, tensor in self.tensors.items()}
        path.write_bytes(save(tensors, {"dossel": json.dumps(facts)}))


def widened_stem(
    stem: Tensor, bands: Sequence[str], dates: int, trained_on: Sequence[str] = RGB
) -> Tensor:
    """Bands that it was trained on keep their own filters, and others get the mean of those."""
    known = {band.lower(): stem[:, position] for position, band in enumerate(trained_on)}
    filters = [known.get(band.lower(), stem.mean(dim=1)) for band in bands]
    wide = torch.stack(filters, dim=1).repeat_interleave(dates, dim=1)
    return wide * stem.shape[1] / wide.shape[1]  # or more channels would shout down what follows


@contextmanager
def fetching(encoder: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client has errors of many kinds
        raise InputError(
            f"model.encoder: the pretrained weights of '{encoder}' cannot be had "
            f"({without_credentials(str(error)):.300}). Run `dossel fetch` where Hugging Face can "
            "be reached, or set model.pretrained to false."
        ) from None


def read_weights(path: Path) -> EncoderWeights:
    """A pretraining run's encoder, or a SeCo checkpoint in any of its layouts."""
    try:
        if path.suffix != ".safetensors":
            return _seco(_without_code(path))
        with safe_open(path, "pt") as file:
            facts = json.loads((file.metadata() or {}).get("dossel", "null"))
        if facts is None:
            return _seco(load_file(path))
        if facts["format_version"] <= FORMAT_VERSION:
            return EncoderWeights(facts["encoder"], load_file(path), facts["bands"])
    except (
        OSError,
        SafetensorError,
        RuntimeError,
        pickle.UnpicklingError,
        EOFError,
        ValueError,
        KeyError,
        AttributeError,
        TypeError,
        IndexError,
    ) as error:
        raise InputError(
            f"model.weights: {path} cannot be read ({type(error).__name__}: {error!s:.100}). Give "
            "a SeCo checkpoint, a pretraining run's encoder.safetensors, or a chip model's folder."
        ) from None
    raise InputError(
        f"{path} has encoder format {facts['format_version']}, and this Dossel reads up to "
        f"{FORMAT_VERSION}. Upgrade Dossel."
    )


class _Inert:
    def __init__(self, *arguments: object) -> None: ...
    def __setstate__(self, state: object) -> None: ...


def _without_code(path: Path) -> Any:
    """Lightning pickles its own classes beside the tensors. Stand-ins take their place."""
    foreign: list[str] = []
    with suppress(ValueError):  # the format before zip files
        foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    stand_ins: list[Any] = [(OrderedDict if n.endswith("Dict") else _Inert, n) for n in foreign]
    with torch.serialization.safe_globals(stand_ins):
        return torch.load(path, map_location="cpu", weights_only=True)


def _seco(content: Mapping[str, Any]) -> EncoderWeights:
    tensors = {}
    for key, tensor in content.get("state_dict", content).items():
        layer, _, rest = key.removeprefix("encoder_q.").partition(".")
        if re.fullmatch(r"conv1|bn1|layer\d", layer := _SECO_LAYERS.get(layer, layer)):
            tensors[f"{layer}.{rest}"] = tensor
    if tensors["conv1.weight"].shape[1] != len(RGB):
        raise ValueError("its bands are not red, green and blue")
    return EncoderWeights("resnet50" if "layer1.0.conv3.weight" in tensors else "resnet18", tensors)
