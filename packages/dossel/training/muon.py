"""Muon, which torch has only for two-dimensional weights and in bf16."""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM, _SECOND_MOMENT = 0.9, 0.999
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315
_ITERATIONS = 5
_ADAM_SIZED = 0.2  # makes a step about as long as Adam's, so that both take one rate
_NARROWEST = 3


class Muon(torch.optim.Optimizer):
    """Steps equally far in all directions of each filter bank. Other weights get Adam."""

    def __init__(self, weights: Iterable[Tensor], lr: Tensor, decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weights in group["params"]:
            gradient, state = weights.grad, self.state[weights]
            if gradient is None:
                continue
            is_matrix = weights.ndim > 1 and min(weights.flatten(1).shape) >= _NARROWEST
            if not state:
                state["mean"] = torch.zeros_like(weights)
                if not is_matrix:
                    state["square"], state["count"] = (
                        torch.zeros_like(weights),
                        weights.new_zeros(()),
                    )
            mean = state["mean"].lerp_(gradient, 1 - _MOMENTUM)
            if is_matrix:
                update = _orthogonal(gradient.lerp(mean, _MOMENTUM).flatten(1)).view(weights.shape)
                update = update.add(weights, alpha=group["weight_decay"])
            else:
                count = state["count"].add_(1)
                square = state["square"].lerp_(gradient.square(), 1 - _SECOND_MOMENT)
                size = (square / (1 - _SECOND_MOMENT**count)).sqrt_().add_(1e-8)
                update = mean / size / (1 - _MOMENTUM**count)
            weights.sub_(update * group["lr"])


def _orthogonal(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T.contiguous()
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(
            gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear
        )
    return matrix * (_ADAM_SIZED * matrix.shape[1] ** 0.5)  # type: ignore[no-any-return]
