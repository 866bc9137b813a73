"""timm's networks without their classifiers."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from dossel.errors import InputError, suggest

# The studies' names, where timm's differ. Tags are named where the default is not free for all use.
STUDY_BACKBONES = {
    **{name: name for name in ("densenet121", "densenet161", "densenet201", "senet154", "vgg16")},
    **{name: name for name in ("resnet18", "resnet34", "resnet101", "resnet152")},
    "inceptionv3": "inception_v3",
    "inceptionv4": "inception_v4",
    "resnext101": "resnext101_32x8d.tv_in1k",
    "nasneta": "nasnetalarge",
    "mnasnet": "mnasnet_100",
    "seresnext101": "seresnext101_32x4d",
    "mobilenetv2": "mobilenetv2_100",
}
_LEVELS = 4
_VGG_REDUCTION = 32


def timm_name(name: str) -> str | None:
    import timm  # it takes seconds

    name = STUDY_BACKBONES.get(re.sub(r"[-_ ]", "", name), name)
    return name if timm.is_model(name) else None


def checked_backbone(name: str) -> str:
    import timm

    if found := timm_name(name):
        return found
    hint = suggest(name, timm.list_models())
    way_out = hint if hint.startswith("Did") else "Try resnet18, resnet50 or mobilenetv2_100."
    raise InputError(f"model.encoder: timm has no '{name}'. {way_out}")


def whole_patches(name: str, side: int) -> int:
    """The next size that a transformer can divide into its patches."""
    patch = int(found[1]) if (found := re.search(r"_patch(\d+)", name)) else 8 + 8 * ("vit" in name)
    return math.ceil(side / patch) * patch


def timm_network(name: str, channels: int, side: int, *, pretrained: bool = False) -> Any:
    import timm

    usual = timm.get_pretrained_cfg(name)
    size: dict[str, Any] = {"img_size": side} if usual and usual.fixed_input_size else {}
    return timm.create_model(name, pretrained, in_chans=channels, num_classes=0, **size)


_gathered: ContextVar[list[Tensor] | None] = ContextVar("evidence", default=None)


class Evidence(nn.Module):
    """Marks a feature map that class activation maps are drawn from."""

    def forward(self, level: Tensor) -> Tensor:
        if (found := _gathered.get()) is not None:
            found.append(level := level.detach().requires_grad_())
        return level

    @staticmethod
    @contextmanager
    def gathered() -> Iterator[list[Tensor]]:
        """The maps that this thread's networks mark."""
        found: list[Tensor] = []
        token = _gathered.set(found)
        try:
            yield found
        finally:
            _gathered.reset(token)


class Backbone(nn.Module):
    """From pictures to a vector of `width` values for each."""

    def __init__(self, name: str, channels: int, side: int) -> None:
        super().__init__()
        self.name, self.side = name, side
        self.network, self.evidence = timm_network(name, channels, side), Evidence()
        self.width: int = getattr(self.network, "head_hidden_size", 0) or self.network.num_features

    def forward(self, images: Tensor) -> Tensor:
        last = self.evidence(self._last_level(images))
        if getattr(self.network, "global_pool", None) == "token":  # it would pass the map by
            return last.mean(dim=(2, 3))  # type: ignore[no-any-return]
        found = self._as_timm_has_it(last)
        return self.network.forward_head(found, pre_logits=True).flatten(1)  # type: ignore[no-any-return]

    def levels(self, images: Tensor) -> list[Tensor]:
        """Feature maps from up to four depths."""
        if not hasattr(self.network, "forward_intermediates"):
            return [self._last_level(images)]
        count = len(self.network.feature_info)
        depths = list(range(count - 1, -1, -max(count // _LEVELS, 1)))[_LEVELS - 1 :: -1]
        laid_out = images.contiguous(memory_format=torch.channels_last)
        return list(self.network.forward_intermediates(laid_out, depths, intermediates_only=True))

    def _last_level(self, images: Tensor) -> Tensor:
        laid_out = images.contiguous(memory_format=torch.channels_last)
        found: Tensor = self.network.forward_features(laid_out)
        self._tokens = found.ndim == 3
        if self._tokens:
            patches: Tensor = found[:, getattr(self.network, "num_prefix_tokens", 0) :]
            return patches.mT.reshape(len(found), found.shape[2], math.isqrt(patches.shape[1]), -1)
        return found.movedim(-1, 1) if self._channels_come_last else found

    def _as_timm_has_it(self, level: Tensor) -> Tensor:
        if not self._tokens:
            return level.movedim(1, -1) if self._channels_come_last else level
        # Its pooling skips the class tokens, so anything may stand in for them.
        skipped = getattr(self.network, "num_prefix_tokens", 0)
        return nn.functional.pad(level.flatten(2), (skipped, 0)).mT

    @property
    def _channels_come_last(self) -> bool:
        return getattr(self.network, "output_fmt", None) == "NHWC"


class FlatVgg(Backbone):
    """VGG16's convolutions alone, flattened."""

    def __init__(self, channels: int, side: int) -> None:
        super().__init__("vgg16", channels, side)
        self.network.pre_logits = self.network.head = nn.Identity()
        self.width = self.network.num_features * (side // _VGG_REDUCTION) ** 2

    def forward(self, images: Tensor) -> Tensor:
        return self.evidence(self._last_level(images)).flatten(1)  # type: ignore[no-any-return]
