"""Steer dX = 2 sqrt(lam) m dt + sqrt(2) dW at the cost of the integral of |m|^2, plus |X_T|^2."""

import math

import torch
from torch import Tensor

from bsde_rl.equations import parameters
from bsde_rl.equations.benchmark import Benchmark, squared_length


class LinearQuadratic(parameters.LinearQuadratic, Benchmark):
    def origin(self) -> Tensor:
        return torch.full((self.dim,), self.start, dtype=torch.float64)

    def diffuse(self, t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        return math.sqrt(2) * dw

    def driver(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return -self.lam / 2 * squared_length(z)

    def terminal(self, x: Tensor) -> Tensor:
        return squared_length(x)

    def exact(self, t: Tensor, x: Tensor) -> Tensor:
        reach = 4 * self.lam * (self.horizon - t)
        return squared_length(x) / (1 + reach) + self.dim * reach.log1p() / (2 * self.lam)
