"""The Black-Scholes-Barenblatt equation with the payoff |x|^2."""

import torch
from torch import Tensor

from bsde_rl.equations import parameters
from bsde_rl.equations.benchmark import Benchmark, Lognormal, squared_length


class Barenblatt(parameters.Barenblatt, Benchmark, Lognormal):
    growth = 0.0

    def _set_up(self) -> None:
        super()._set_up()
        self.growth = type(self).growth  # the driver holds for this one alone, so it is not open to assignment

    def origin(self) -> Tensor:
        return 1 - torch.arange(self.dim) % 2 / 2

    def driver(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return -self.rate * (y - z.sum(-1) / self.volatility)

    def terminal(self, x: Tensor) -> Tensor:
        return squared_length(x)

    def exact(self, t: Tensor, x: Tensor) -> Tensor:
        return ((self.rate + self.volatility**2) * (self.horizon - t)).exp() * squared_length(x)
