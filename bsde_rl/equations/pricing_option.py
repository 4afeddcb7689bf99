"""A call spread on the best of d assets, with different rates for borrowing and lending (E, Han and Jentzen 2017)."""

import torch
from torch import Tensor

from bsde_rl.equations import parameters
from bsde_rl.equations.benchmark import Benchmark, Lognormal


class PricingOption(parameters.PricingOption, Benchmark, Lognormal):
    def origin(self) -> Tensor:
        return torch.full((self.dim,), self.spot, dtype=torch.float64)

    def driver(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        invested = z.sum(-1) / self.volatility
        borrowed = (invested - y).relu()
        return -self.lend * y - (self.growth - self.lend) * invested + (self.borrow - self.lend) * borrowed

    def terminal(self, x: Tensor) -> Tensor:
        best = x.amax(-1)
        return (best - self.low_strike).relu() - 2 * (best - self.high_strike).relu()

    def reference(self) -> float | None:
        """Good to 0.003: bounds on the price as a supremum over adapted rates put it in [21.1716, 21.1759]."""
        return 21.174 if self.as_published else None

    def published_reference(self) -> float | None:
        return 21.299 if self.as_published else None
