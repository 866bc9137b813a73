"""The one table of networks."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from dossel.errors import InputError, suggest


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build a network again before loading its weights."""

    name: str
    channels: int
    classes: int
    width: int = 16
    depth: int = 4


type Builder = Callable[[Architecture], nn.Module]

_BUILDERS: dict[str, Builder] = {}


def register(builder: Builder) -> Builder:
    """Offer a network under its builder's name.

    It must map (batch, channels, height, width) to logits of (batch, classes, height, width), at
    any height and width.
    """
    if builder.__name__ in _BUILDERS:
        raise ValueError(f"two networks are named {builder.__name__}")
    _BUILDERS[builder.__name__] = builder
    return builder


def model_names() -> list[str]:
    return sorted(_BUILDERS)


def check_model_name(name: str) -> None:
    if name not in _BUILDERS:
        raise InputError(f"model.name: there is no model '{name}'. {suggest(name, _BUILDERS)}")


def create_network(architecture: Architecture) -> nn.Module:
    check_model_name(architecture.name)
    return _BUILDERS[architecture.name](architecture)
