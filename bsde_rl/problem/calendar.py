"""What an equation's jumps and bumps in time mean for grids and networks."""

from typing import NamedTuple

import torch
from torch import Tensor


def interpolate(at: Tensor, knots: Tensor, table: Tensor) -> Tensor:
    """Linearly, between the table's rows."""
    right = torch.bucketize(at.contiguous(), knots).clamp(1, len(knots) - 1)
    share = (at - knots[right - 1]) / (knots[right] - knots[right - 1])
    return torch.lerp(table[right - 1], table[right], share.reshape(*at.shape, *[1] * (table.ndim - 1)))


class Calendar(NamedTuple):
    """Functions of time, each given at the knots."""

    knots: Tensor
    clock: Tensor  # from 0 to T, and faster where sigma is large: on it, u changes at an even pace
    stairs: Tensor  # (knots, a few): the rough parts of the coefficients' integrals, which u follows
    in_dynamics: bool = False  # the drift or sigma depends on time

    def to_clock(self, t: Tensor) -> Tensor:
        return interpolate(t, self.knots.to(t), self.clock.to(t))

    def to_time(self, clock: Tensor) -> Tensor:
        return interpolate(clock, self.clock.to(clock), self.knots.to(clock))
