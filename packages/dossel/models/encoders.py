"""Decoders from segmentation-models-pytorch on timm's encoders, which come pretrained."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from dossel.errors import InputError, suggest, without_credentials
from dossel.models.registry import AnySize, Architecture, register

_RGB = "red", "green", "blue"
_REDUCTION = 32


def _build(decoder: str, architecture: Architecture, **options: object) -> nn.Module:
    import segmentation_models_pytorch as smp  # with timm, it takes seconds
    import timm

    encoder = architecture.encoder
    if not timm.is_model(encoder):
        hint = suggest(encoder, timm.list_models())
        way_out = hint if hint.startswith("Did") else "Try resnet18, resnet50 or mobilenetv2_100."
        raise InputError(f"model.encoder: timm has no '{encoder}'. {way_out}")
    try:
        network = smp.create_model(
            decoder, f"tu-{encoder}", None, architecture.channels, architecture.classes, **options
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"model.encoder: '{encoder}' cannot serve a {decoder} ({error!s:.200}). "
            "Choose a convolutional one, such as resnet18."
        ) from None
    return AnySize(network, _REDUCTION)


@register("encoder", "pretrained")
def timm_unet(architecture: Architecture) -> nn.Module:
    return _build("unet", architecture, decoder_channels=(128, 64, 32, 16, 16))


@register("encoder", "pretrained")
def timm_fpn(architecture: Architecture) -> nn.Module:
    # Dropout draws from a generator that checkpoints do not hold, and would spoil resuming.
    return _build("fpn", architecture, decoder_dropout=0)


def fetch_weights(encoder: str) -> dict[str, Tensor]:
    """From the Hugging Face cache, or into it."""
    from segmentation_models_pytorch.encoders import get_encoder

    try:
        return dict(get_encoder(f"tu-{encoder}", weights="imagenet").state_dict())
    except Exception as error:  # the hub's client has errors of many kinds
        raise InputError(
            f"model.encoder: the pretrained weights of '{encoder}' cannot be had "
            f"({without_credentials(str(error)):.300}). Run `dossel fetch` where Hugging Face can "
            "be reached, or set model.pretrained to false."
        ) from None


def load_pretrained(network: nn.Module, architecture: Architecture, bands: Sequence[str]) -> None:
    encoder = network.get_submodule("network.encoder")
    weights = fetch_weights(architecture.encoder)
    for name, own in encoder.state_dict().items():
        if own.ndim == 4 and weights[name].shape[1] == len(_RGB):
            weights[name] = widened_stem(weights[name], bands, architecture.dates)
            break
    encoder.load_state_dict(weights)


def widened_stem(rgb: Tensor, bands: Sequence[str], dates: int) -> Tensor:
    """Red, green and blue keep their own filters, and other bands get the mean of those."""
    filters = [
        rgb[:, _RGB.index(band.lower())] if band.lower() in _RGB else rgb.mean(dim=1)
        for band in bands
    ]
    stem = torch.stack(filters, dim=1).repeat_interleave(dates, dim=1)
    return stem * len(_RGB) / stem.shape[1]  # or more channels would shout down what follows
