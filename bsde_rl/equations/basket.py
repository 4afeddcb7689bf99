"""Calls and puts on a basket of correlated assets, with different rates for borrowing and lending.

The price is homogeneous of degree one in the spots and the strike, so the hedge's cash is the strike times the
price's derivative in the strike. That derivative is negative for a call and positive for a put, so the cash never
changes sign: at a positive strike a call's hedge always borrows and a put's always lends, and at a negative one the
reverse. The two-rate equation is therefore solved exactly by the one with that rate alone. Unlike the two-rate
driver, this needs no inverse of the correlation matrix, so a singular one works.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.special import ndtr

from bsde_rl.equations.basket_checks import check_contract, check_market, unusual_rate
from bsde_rl.equations.parameters import Contract
from bsde_rl.equations.parametric import Parametric
from bsde_rl.errors import InputError
from bsde_rl.files.correlation import read_correlation
from bsde_rl.files.market import Notes, read_assets
from bsde_rl.problem.equation import Equation

_ONE_RATE_RESTS_ON = ("terminal", "driver", "drift", "diffuse", "exact_step")


@dataclass(eq=False, kw_only=True)
class Basket(Contract, Parametric):
    tickers: Sequence[str]
    spots: Sequence[float]
    volatilities: Sequence[float]
    weights: Sequence[float]
    dividends: Sequence[float]
    correlation: Sequence[Sequence[float]]
    extreme: bool = field(default=False, metadata={"saved": False})  # a volatility of 20 does mean 2000%

    @classmethod
    def from_files(
        cls,
        assets: str | PathLike[str],
        correlation: str | PathLike[str],
        *,
        columns: Mapping[str, str | int | None] | None = None,
        ignore: Sequence[str | int] | str | int | None = None,
        decimal: str | None = None,
        percent: bool | None = None,
        **contract: Any,
    ) -> Self:
        """Read the market from two tables. The options settle what the file of assets leaves open.

        `columns` gives the heading of a role, as in {"weight": "Allocation"}, and `ignore` the headings to leave out.
        `decimal` is "point" or "comma". `percent` says whether 0.22 under a heading with % means 0.22%.
        """
        market, notes = read_assets(Path(assets), columns, ignore, decimal, percent)
        market["correlation"], notes["correlation"] = read_correlation(Path(correlation), market["tickers"])
        basket = cls.from_parameters(dict(**market, **contract))
        basket._notes = notes
        return basket

    @classmethod
    def from_parameters(cls, parameters: dict[str, Any]) -> Self:
        """An extreme rate from a file had its percent sign, and a saved one was accepted before."""
        if unusual_rate(parameters["volatilities"], parameters["dividends"]):
            parameters = {"extreme": True} | parameters
        return cls(**parameters)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was ignored, assumed or repaired in reading the files, for the fields that still come from them."""
        return tuple(note for notes in vars(self).get("_notes", {}).values() for note in notes)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _ONE_RATE_RESTS_ON and "rate" in vars(self):
            self._require_one_rate(name)
        super().__setattr__(name, value)
        if name in vars(self).get("_notes", ()) and not self._setting_up:
            self._notes: Notes = self._notes | {name: []}

    def _require_one_rate(self, replaced: str) -> None:
        if self.lend != self.borrow:
            raise InputError(
                f"{type(self).__name__} replaces {replaced}, so its hedge may both borrow and lend, which a Basket "
                "cannot price. Give lend and borrow one value, or subclass Equation with a driver for both rates."
            )

    def _set_up(self) -> None:
        check_market(self)
        check_contract(self)
        for name in _ONE_RATE_RESTS_ON:
            if getattr(getattr(self, name), "__func__", None) is not getattr(Basket, name):
                self._require_one_rate(name)
        for name in ("side", "rate"):
            if hasattr(type(self), name):
                raise InputError(f"{type(self).__name__} cannot set {name}, which follows from the basket's terms.")
        Equation.__init__(self, self.spots, self.horizon)
        self.side = 1.0 if self.payoff == "call" else -1.0
        borrows = (self.payoff == "call") == (self.strike >= 0)
        self.rate = self.borrow if borrows else self.lend
        volatility, weights, dividend = self.x0.new_tensor([self.volatilities, self.weights, self.dividends])
        self._weights = weights / weights.sum() if self.average == "geometric" else weights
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
        if self.average != "geometric" or variance < 1e-16 or self.strike <= 0:
            return None
        left = self.horizon - t
        forward = (x.log() @ self._weights + (self._log_growth @ self._weights + variance / 2) * left).exp()
        spread = (variance * left).sqrt()
        above = (forward / self.strike).log() / spread + spread / 2
        expected: Tensor = forward * ndtr(self.side * above) - self.strike * ndtr(self.side * (above - spread))
        return self.side * expected * (-self.rate * left).exp()
