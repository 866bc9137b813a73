"""A worker's place among those that train one model."""

from dataclasses import dataclass

from torch import Tensor, distributed


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    local_size: int = 1
    """How many of the workers share this machine."""

    @property
    def share(self) -> slice:
        """This worker's part of a sequence."""
        return slice(self.rank, None, self.size)

    def share_of(self, count: int) -> int:
        """How many of `count` items fall to this worker."""
        return len(range(count)[self.share])

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over all workers. Gradients flow to this worker's term."""
        if self.size == 1:
            return tensor
        own = tensor.detach()
        everyone = own.clone()
        distributed.all_reduce(everyone)
        return everyone + (tensor - own) if tensor.requires_grad else everyone
