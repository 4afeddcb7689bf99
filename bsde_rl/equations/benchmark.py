"""What the benchmark equations share."""

from dataclasses import fields

import torch
from torch import Tensor

from bsde_rl.equations.parameters import Parameters
from bsde_rl.equations.parametric import Parametric
from bsde_rl.errors import MOST_DIMENSIONS, require_count, require_number
from bsde_rl.problem.equation import Equation

_POSITIVE = {"horizon", "lam", "spot", "volatility", "power"}


def squared_length(x: Tensor) -> Tensor:
    return (x * x).sum(-1)


class Benchmark(Parametric, Parameters):
    def _set_up(self) -> None:
        require_count("d", self.dim, most=MOST_DIMENSIONS)
        for item in fields(self):
            if item.type is float:
                require_number(
                    f"pde.{item.name}", getattr(self, item.name), 0 if item.name in _POSITIVE else -torch.inf
                )
        Equation.__init__(self, self.origin(), self.horizon)

    def origin(self) -> Tensor:
        return torch.zeros(self.dim)

    @property
    def as_published(self) -> bool:
        """Whether every parameter that shapes the equation has its default."""
        return all(getattr(self, item.name) == item.default for item in fields(self) if item.name != "steps")


class Lognormal(Equation):
    """Independent assets of one growth rate and one volatility."""

    growth: float
    volatility: float

    def drift(self, t: Tensor, x: Tensor) -> Tensor:
        return self.growth * x

    def diffuse(self, t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        return self.volatility * x * dw

    def exact_step(self, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        return torch.add((self.growth - self.volatility**2 / 2) * dt[:, None], dw, alpha=self.volatility).exp() * x
