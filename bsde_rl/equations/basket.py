"""Calls and puts on a basket of correlated assets, with different rates for borrowing and lending.

The price is homogeneous of degree one in the spots and the strike, so the hedge's cash is the strike times the
price's derivative in the strike. A call's hedge therefore always borrows and a put's always lends, and the
two-rate equation is solved exactly by the one with that rate alone. Unlike the two-rate driver, this needs no
inverse of the correlation matrix, so a singular one works.
"""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.special import ndtr

from bsde_rl.equations.parameters import Contract
from bsde_rl.errors import InputError, require_number
from bsde_rl.problem.equation import Equation


@dataclass(eq=False, kw_only=True)
class Basket(Contract, Equation):
    tickers: list[str]
    spots: list[float]
    volatilities: list[float]
    weights: list[float]
    dividends: list[float]
    correlation: list[list[float]]

    @classmethod
    def from_files(cls, assets: str | PathLike[str], correlation: str | PathLike[str], **contract: Any) -> "Basket":
        from bsde_rl.files.market import read_assets, read_correlation  # pandas is slow to import

        market = read_assets(Path(assets))
        return cls(**market, correlation=read_correlation(Path(correlation), market["tickers"]), **contract)

    def __post_init__(self) -> None:
        Equation.__init__(self, self.spots, self.horizon)
        for name, choices in (("payoff", ("call", "put")), ("average", ("arithmetic", "geometric"))):
            if getattr(self, name) not in choices:
                raise InputError(f"pde.{name} must be {' or '.join(choices)}, not {getattr(self, name)!r}.")
        for name in ("strike", "lend", "borrow"):
            require_number(f"pde.{name}", getattr(self, name))
        if self.strike < 0:
            raise InputError(f"pde.strike must not be negative, but it is {self.strike}.")
        if not -1 < self.lend <= self.borrow < 1:
            raise InputError(
                f"Rates are fractions (0.04 for 4%) with pde.lend <= pde.borrow, not {self.lend} and {self.borrow}."
            )
        self.side = 1.0 if self.payoff == "call" else -1.0
        self.rate = self.borrow if self.payoff == "call" else self.lend
        volatility, self._weights, dividend = self.x0.new_tensor([self.volatilities, self.weights, self.dividends])
        if self.average == "geometric":
            if abs(sum(self.weights) - 1) > 0.011:
                raise InputError(f"The weights of a geometric average must add up to 1, not {sum(self.weights):g}.")
            self._weights /= self._weights.sum()
        levels, axes = torch.linalg.eigh(self.x0.new_tensor(self.correlation))
        self._loadings = (axes * levels.clamp(min=0).sqrt()) @ axes.T * volatility  # sigma = diag(x) loadings'
        self._growth = self.rate - dividend
        self._log_growth = self._growth - volatility**2 / 2

    def drift(self, t: Tensor, x: Tensor) -> Tensor:
        return self._growth * x

    def diffuse(self, t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        return x * (dw @ self._loadings)

    def exact_step(self, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        return x * torch.addmm(dt[:, None] * self._log_growth, dw, self._loadings).exp()

    def driver(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return -self.rate * y

    def terminal(self, x: Tensor) -> Tensor:
        level = (x.log() @ self._weights).exp() if self.average == "geometric" else x @ self._weights
        return (self.side * (level - self.strike)).relu()

    def exact(self, t: Tensor, x: Tensor) -> Tensor | None:
        """Black's formula, since a geometric average is lognormal."""
        variance = (self._loadings @ self._weights).square().sum()
        if self.average != "geometric" or variance < 1e-16 or not self.strike:
            return None
        left = self.horizon - t
        forward = (x.log() @ self._weights + (self._log_growth @ self._weights + variance / 2) * left).exp()
        spread = (variance * left).sqrt()
        above = (forward / self.strike).log() / spread + spread / 2
        expected: Tensor = forward * ndtr(self.side * above) - self.strike * ndtr(self.side * (above - spread))
        return self.side * expected * (-self.rate * left).exp()
