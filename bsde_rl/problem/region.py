"""A box of starting points."""

from collections.abc import Sequence

import torch
from torch import Tensor

from bsde_rl.errors import InputError
from bsde_rl.problem.arrays import as_float64

_ROUNDING = 1e-6  # a corner given in float32 is still inside


class Box:
    """All x with lower <= x <= upper. A single number stands for every coordinate."""

    def __init__(self, lower: Tensor | Sequence[float] | float, upper: Tensor | Sequence[float] | float) -> None:
        if lower is None or upper is None:
            raise InputError("A region needs a lower and an upper end.")
        ends = torch.atleast_1d(as_float64("A region's lower end", lower), as_float64("A region's upper end", upper))
        try:
            self.lower, self.upper = torch.broadcast_tensors(*ends)
        except RuntimeError as error:
            raise InputError(f"A region needs a lower and an upper end of one length: {error}") from error
        if self.lower.ndim != 1 or not (self.upper - self.lower).isfinite().all() or (self.lower > self.upper).any():
            raise InputError("The ends of a region must be finite vectors, with lower <= upper in every coordinate.")

    def in_dimension(self, dim: int) -> "Box":
        if len(self.lower) not in (1, dim):
            raise InputError(f"The region has {len(self.lower)} coordinates, but the equation has d = {dim}.")
        return Box(self.lower.expand(dim), self.upper.expand(dim))

    def __repr__(self) -> str:
        return f"Box({self.lower.tolist()}, {self.upper.tolist()})"

    def contains(self, x: Tensor) -> Tensor:
        lower, upper = self.lower.to(x), self.upper.to(x)
        rounding = _ROUNDING * torch.maximum(lower.abs(), upper.abs())
        return ((x >= lower - rounding) & (x <= upper + rounding)).all(-1)

    def place(self, position: Tensor) -> Tensor:
        """The points at these positions in [-1, 1]^d."""
        return torch.lerp(self.lower.to(position), self.upper.to(position), (position + 1) / 2)
