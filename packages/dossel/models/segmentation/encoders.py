"""Decoders from segmentation-models-pytorch on timm's encoders, which come pretrained."""

from torch import nn

from dossel.errors import InputError
from dossel.models.chips.backbones import checked_backbone
from dossel.models.registry import AnySize, Architecture, register
from dossel.models.weights import EncoderWeights, fetching

_REDUCTION = 32


def _build(decoder: str, architecture: Architecture, **options: object) -> nn.Module:
    import segmentation_models_pytorch as smp  # with timm, it takes seconds

    encoder = checked_backbone(architecture.encoder)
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


@register("encoder", "pretrained", "weights")
def timm_unet(architecture: Architecture) -> nn.Module:
    return _build("unet", architecture, decoder_channels=(128, 64, 32, 16, 16))


@register("encoder", "pretrained", "weights")
def timm_fpn(architecture: Architecture) -> nn.Module:
    # Dropout draws from a generator that checkpoints do not hold, and would spoil resuming.
    return _build("fpn", architecture, decoder_dropout=0)


def fetch_weights(encoder: str) -> EncoderWeights:
    """From the Hugging Face cache, or into it."""
    from segmentation_models_pytorch.encoders import get_encoder

    name = checked_backbone(encoder)
    with fetching(encoder):
        return EncoderWeights(
            name, get_encoder(f"tu-{name}", weights="imagenet").model.state_dict()
        )


def encoder_of(network: nn.Module) -> nn.Module:
    return network.get_submodule("network.encoder.model")
