"""Runs a chip model: its probabilities, its embeddings, and where its evidence lies."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from dossel.chips.store import Filling
from dossel.inference.loading import LazyNetwork
from dossel.models.chips.backbones import Evidence
from dossel.models.chips.card import ChipCard
from dossel.sampling.chip_plan import Arrays, Samples
from dossel.spelling import plain
from dossel.training.chips import ChipTask
from dossel.training.device import Device
from dossel.training.task import Batch

HEAT_SIDE = 24
_FRAMES_AT_ONCE = 8


def region_positions(card: ChipCard, names: Iterable[str]) -> NDArray[np.int64]:
    """Among the model's regions, or -1 for one that it does not know."""
    known = {plain(name): position for position, name in enumerate(card.regions)}
    return np.array([known.get(plain(name), -1) for name in names], np.int64)


def task_of(card: ChipCard) -> ChipTask:
    plan = card.architecture
    return ChipTask(plan.classes, plan.tagging, plan.dates, plan.window, card.scaling)


@dataclass(frozen=True)
class Scorer:
    network: LazyNetwork
    task: ChipTask

    def probabilities(self, samples: Samples) -> NDArray[np.float32]:
        return self.probabilities_of(samples.read())

    def probabilities_of(self, arrays: Arrays) -> NDArray[np.float32]:
        return self._apply(arrays, self.task.probabilities)

    def embed(self, samples: Samples) -> Filling:
        vectors = self._apply(samples.read(), Tensor.float)
        return vectors, samples.context[:, : self.task.dates] > 0

    @torch.no_grad()
    def _apply(self, arrays: Arrays, finish: Callable[[Tensor], Tensor]) -> NDArray[np.float32]:
        network, device = self.network.ready()
        whole = device.is_gpu or self.task.scaling is None
        size = len(arrays[0]) if whole else max(_FRAMES_AT_ONCE // self.task.dates, 1)
        parts = []
        for batch in zip(*(device.load(array).split(size) for array in arrays), strict=True):
            with device.autocast():
                outputs = network(self.task.inputs(Batch(*batch), None)[0])
            parts.append(finish(outputs))
        return torch.cat(parts).cpu().numpy()

    def heat(self, arrays: Arrays) -> NDArray[np.float32]:
        """Class activation maps over chip, class, row and column. Their mean is the logit."""
        network, device = self.network.ready()
        chips = zip(*(device.load(array).split(1) for array in arrays), strict=True)
        maps = [self._heat(network, device, Batch(*chip)) for chip in chips]
        return torch.stack(maps).cpu().numpy()

    def _heat(self, network: nn.Module, device: Device, chip: Batch) -> Tensor:
        # cuDNN differentiates an LSTM only while it trains.
        with Evidence.gathered() as found, torch.enable_grad(), torch.backends.cudnn.flags(False):
            logits = network(self.task.inputs(chip, None)[0])[0].float()
        heat: Tensor = logits.detach()[:, None, None].repeat(1, HEAT_SIDE, HEAT_SIDE)
        for layer, logit in zip(heat, logits, strict=True):
            gradients = torch.autograd.grad(logit, found, retain_graph=True, materialize_grads=True)
            for level, gradient in zip(map(Tensor.detach, found), gradients, strict=True):
                weights = gradient.sum(dim=(2, 3), keepdim=True)
                local = (weights * level).sum(dim=(0, 1), keepdim=True).float()
                spread = functional.interpolate(local, HEAT_SIDE, mode="bilinear")[0, 0]
                layer += spread - spread.mean()
        return heat
