"""One optimisation step, replayed as a CUDA graph where that is possible."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dossel.training.device import Device
from dossel.training.optimisers import make_optimiser
from dossel.training.task import Batch, Task
from dossel.training.team import Team

_STEPS_BEFORE_CAPTURE = 3


class Stepper:
    """Nothing in a step waits for the device: the loss comes back as a tensor."""

    def __init__(
        self,
        network: nn.Module,
        task: Task,
        device: Device,
        team: Team,
        *,
        weight_decay: float,
        optimiser: str = "adamw",
        clip: float | None = None,
        compiled: bool = False,
    ) -> None:
        self._task, self._device, self._team = task, device, team
        self._lr = torch.zeros((), device=device.place)
        self._clip = clip
        graphed = device.is_gpu and team.size == 1 and task.static
        self.optimiser = make_optimiser(
            optimiser, network.parameters(), self._lr, weight_decay, graphed
        )
        self._network = network
        if team.size > 1:
            self._network = DistributedDataParallel(
                network, forward_sync_buffers=False, gradient_as_bucket_view=True
            )
        self._loss_sums: Callable[[Batch, Tensor], Tensor] = self._forward
        if compiled:
            warnings.filterwarnings("ignore", r"\s*Online softmax is disabled")
            self._loss_sums = torch.compile(
                self._forward, dynamic=False, options={"deterministic": True}
            )
        self._run = _Replay(self._step) if graphed else self._step

    def __call__(self, batch: Batch, draws: Tensor, lr: float) -> Tensor:
        self._lr.fill_(lr)
        return self._run(*batch, draws)

    def restore(self, state: dict[int, dict[str, Tensor]]) -> None:
        """Take up saved moments. The settings stay ours: the device may have changed since."""
        self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": state})
        self.optimiser.param_groups[0]["lr"] = self._lr  # loading replaced it with a copy

    def _forward(self, batch: Batch, draws: Tensor) -> Tensor:
        inputs, targets = self._task.inputs(batch, draws)
        with self._device.autocast():
            logits = self._network(inputs)
        return self._task.loss_sums(logits, targets)

    def _step(self, *tensors: Tensor) -> Tensor:
        self.optimiser.zero_grad()
        sums = self._loss_sums(Batch(*tensors[:-1]), tensors[-1])
        loss = self._task.loss_value(self._team.total(sums))
        # DDP averages the workers' gradients, and each holds only its own part of the loss's.
        (loss * self._team.size).backward()
        if self._clip:
            nn.utils.clip_grad_norm_(self._network.parameters(), self._clip)
        self.optimiser.step()
        return loss.detach()


class _Replay:
    """Records a step's kernels once. Launching them one by one takes longer than running them."""

    def __init__(self, step: Callable[..., Tensor]) -> None:
        self._step = step
        self._calls = 0
        self._graph = torch.cuda.CUDAGraph()
        self._stream = torch.cuda.Stream()

    def __call__(self, *tensors: Tensor) -> Tensor:
        self._calls += 1
        if self._calls <= _STEPS_BEFORE_CAPTURE:  # libraries set themselves up in the first steps
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                loss = self._step(*tensors)
            torch.cuda.current_stream().wait_stream(self._stream)
            return loss
        if self._calls == _STEPS_BEFORE_CAPTURE + 1:
            self._inputs = [tensor.clone() for tensor in tensors]
            # Other threads go on uploading blocks meanwhile.
            with torch.cuda.graph(
                self._graph, stream=self._stream, capture_error_mode="thread_local"
            ):
                self._loss = self._step(*self._inputs)
        for recorded, tensor in zip(self._inputs, tensors, strict=True):
            recorded.copy_(tensor)
        self._graph.replay()
        return self._loss
