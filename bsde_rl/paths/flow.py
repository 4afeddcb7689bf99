"""What events do to the value over one step: V(before) = max(offer, cash + survival V(after))."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Flow(NamedTuple):
    """Each has one number for each path."""

    cash: Tensor
    survival: Tensor  # a chance, where a barrier may have been touched between the ends of the step
    offer: Tensor  # for stopping, and minus infinity where there is none
    lived: Tensor  # the expected share of the step

    def pay(self, amount: Tensor) -> "Flow":
        return self._replace(cash=self.cash + torch.where(self.survival > 0, self.survival * amount, 0.0))

    def end(self, chance: Tensor, value: Tensor | float) -> "Flow":
        return self.pay(torch.where(chance > 0, chance * value, 0.0))._replace(survival=self.survival * (1 - chance))

    def allow(self, payoff: Tensor) -> "Flow":
        offer = torch.where(self.survival > 0, self.cash + self.survival * payoff, -math.inf)
        return self._replace(offer=torch.maximum(self.offer, offer))

    def continuing(self, value: Tensor) -> Tensor:
        return self.pay(value).cash

    def decided(self, value: Tensor) -> "Flow":
        """Once the holder has stopped wherever the offer is as good as going on to this value."""
        stops = self.offer >= self.continuing(value.detach())
        return self._replace(cash=torch.where(stops, self.offer, self.cash), survival=self.survival * ~stops)

    def settle(self, value: Tensor) -> Tensor:
        continuing = self.continuing(value)
        return torch.where(self.offer >= continuing, self.offer, continuing)

    def weights(self, start_weight: Tensor, end_weight: Tensor) -> tuple[Tensor, Tensor]:
        """Of the two ends of the step, in an integral over the part of it that was lived."""
        return self.lived * (start_weight + end_weight) - self.survival * end_weight, self.survival * end_weight

    def map(self, change: Callable[[Tensor], Tensor]) -> "Flow":
        return Flow(*map(change, self))


def uneventful(x: Tensor) -> Flow:
    zero = torch.zeros_like(x[..., 0])
    return Flow(zero, zero + 1, zero - math.inf, zero + 1)


def stacked(flows: Sequence[Flow]) -> Flow:
    return Flow(*map(torch.stack, zip(*flows, strict=True)))
