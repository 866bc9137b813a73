"""Muon, which torch has only for two-dimensional weights and in bf16."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam

_MOMENTUM = 0.9
_ADAM = {
    "beta1": _MOMENTUM,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
    "fused": True,
}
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
        banks: dict[torch.Size, list[Tensor]] = defaultdict(list)
        others: list[Tensor] = []
        for weights in group["params"]:
            if weights.grad is None:
                continue
            is_bank = weights.ndim > 1 and min(len(weights), weights[0].numel()) >= _NARROWEST
            (banks[weights.shape] if is_bank else others).append(weights)
            if not (state := self.state[weights]):
                state["mean"] = torch.zeros_like(weights)
                if not is_bank:
                    state.update(square=torch.zeros_like(weights), count=weights.new_zeros(()))
        for alike in banks.values():  # a committee has many of each shape
            self._step_banks(alike, group["lr"], group["weight_decay"])
        gradients, means, squares, counts = self._columns(others, "mean", "square", "count")
        adam(others, gradients, means, squares, [], counts, lr=group["lr"], **_ADAM)  # type: ignore[arg-type]

    def _step_banks(self, banks: list[Tensor], lr: Tensor, decay: float) -> None:
        gradients, means = self._columns(banks, "mean")
        torch._foreach_lerp_(means, gradients, 1 - _MOMENTUM)
        ahead = torch.stack(torch._foreach_lerp(gradients, means, _MOMENTUM))
        updates = _orthogonal(ahead.flatten(2)).view(ahead.shape)
        torch._foreach_sub_(banks, updates.add(torch.stack(banks), alpha=decay).mul_(lr).unbind())

    def _columns(self, weights: list[Tensor], *names: str) -> list[list[Tensor]]:
        """Their gradients, and then each named part of their state."""
        gradients = [one.grad for one in weights if one.grad is not None]
        return [gradients, *([self.state[one][name] for one in weights] for name in names)]


def _orthogonal(matrices: Tensor) -> Tensor:
    _, rows, columns = matrices.shape
    if rows > columns:
        return _orthogonal(matrices.mT).mT.contiguous()
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mT
        polynomial = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
        matrices = matrices.baddbmm(polynomial, matrices, beta=linear)
    return matrices * (_ADAM_SIZED * columns**0.5)  # type: ignore[no-any-return]
