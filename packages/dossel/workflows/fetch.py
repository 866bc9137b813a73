"""Downloads pretrained weights ahead of a run."""

from collections.abc import Mapping
from typing import Any

from dossel.config.chips import ChipPipeline
from dossel.config.loading import PipelineSource
from dossel.models.chips.backbones import checked_backbone, timm_network
from dossel.models.registry import family
from dossel.models.weights import RGB, fetching
from dossel.progress import Progress
from dossel.workflows.chip_models.modelling import choose_model
from dossel.workflows.common.idle import load_for_run

_ANY_SIDE = 224


def fetch(
    pipeline: PipelineSource, *, overrides: Mapping[str, Any] | None = None, progress: bool = True
) -> list[str]:
    """Download a pipeline's pretrained weights for offline use, and return their names."""
    pipeline = load_for_run(pipeline, overrides, progress=progress)
    if isinstance(pipeline, ChipPipeline):
        encoder = choose_model(pipeline).encoder
    elif pipeline.task == "pretraining" or "pretrained" in family(pipeline.model.name).settings:
        encoder = checked_backbone(pipeline.model.encoder)
    else:
        encoder = None
    if not encoder or not pipeline.model.pretrained or pipeline.model.weights:
        return []
    Progress(show=progress).note(f"Fetching {encoder}")
    with fetching(encoder):
        timm_network(encoder, len(RGB), _ANY_SIDE, pretrained=True)
    return [encoder]
