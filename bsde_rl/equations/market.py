"""Correlated lognormal assets, with different rates for borrowing and lending. Contracts on them subclass this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from bsde_rl.equations.basket_checks import unusual_rate
from bsde_rl.equations.parametric import Parametric
from bsde_rl.errors import InputError
from bsde_rl.files.correlation import read_correlation
from bsde_rl.files.market import Notes, read_assets
from bsde_rl.problem.equation import Equation
from bsde_rl.problem.events import Event, Switch, Update

FLAG = "knocked_in"
PAR = 100.0  # performances and notes are quoted against it
_SPANNED = 1e-6  # of a unit: how nearly the noises must span an equal holding of all assets
_SINGULAR = 1e-7  # of the largest loading


@dataclass(eq=False, kw_only=True)
class Market(Parametric):
    """x holds the prices and, if the contract can be knocked in, a flag after them that turns from 0 to 1."""

    tickers: Sequence[str]
    spots: Sequence[float]
    volatilities: Sequence[float]
    weights: Sequence[float]
    dividends: Sequence[float]
    correlation: Sequence[Sequence[float]]
    extreme: bool = field(default=False, metadata={"saved": False})  # a volatility of 20 does mean 2000%

    if TYPE_CHECKING:  # each contract's terms bring these
        lend: float
        borrow: Any  # or None, for the rate of lending
        average: str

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
        built = cls.from_parameters(dict(**market, **contract))
        built._notes = notes
        return built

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
        super().__setattr__(name, value)
        if name in vars(self).get("_notes", ()) and not self._setting_up:
            self._notes: Notes = self._notes | {name: []}

    @property
    def debt_rate(self) -> float:
        return self.lend if self.borrow is None else self.borrow

    def _set_up_market(self, rate: float, two_rates: bool, events: Sequence[Event], flagged: bool = False) -> None:
        """The assets grow at this rate. With two rates, the driver charges the cash for the difference."""
        Equation.__init__(self, [*self.spots, *[0.0] * flagged], self.horizon, len(self.spots), tuple(events))
        self.rate, self.flagged, self.coordinates = rate, flagged, (*self.tickers, *[FLAG] * flagged)
        volatility, weights, dividend = self.x0.new_tensor([self.volatilities, self.weights, self.dividends])
        self._weights = weights / weights.sum() if self.average == "geometric" else weights
        self._units = PAR / self.x0[: len(self.spots)]
        levels, axes = torch.linalg.eigh(self.x0.new_tensor(self.correlation))
        loadings = (axes * levels.clamp(min=0).sqrt()) @ axes.T * volatility  # sigma = diag(x) loadings'
        self._invested = self._investment(loadings) if two_rates else None
        self._loadings, self._growth = (pad(item, (0, flagged)) for item in (loadings, rate - dividend))
        self._log_growth = self._growth - pad(volatility, (0, flagged)) ** 2 / 2

    @staticmethod
    def _investment(loadings: Tensor) -> Tensor:
        """The hedge has z times this in the assets."""
        weights: Tensor = torch.linalg.pinv(loadings, rtol=_SINGULAR).sum(0)
        if not ((weights @ loadings - 1).abs() < _SPANNED).all():
            raise InputError(
                "Some portfolio of these assets has no risk, since a volatility is zero or the correlations are "
                "singular. This contract's hedge then has no one amount of cash: make pde.lend equal pde.borrow."
            )
        return weights

    def drift(self, t: Tensor, x: Tensor) -> Tensor:
        return self._growth * x

    def diffuse(self, t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        return x * (dw @ self._loadings)

    def exact_step(self, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        return x * torch.addmm(dt[:, None] * self._log_growth, dw, self._loadings).exp()

    def driver(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        if self._invested is None:
            return -self.rate * y
        cash = y - z @ self._invested
        return (self.rate - self.lend) * cash + (self.debt_rate - self.lend) * (-cash).relu() - self.rate * y

    def prices(self, x: Tensor) -> Tensor:
        return x[..., :-1] if self.flagged else x

    def performances(self, x: Tensor) -> Tensor:
        return self.prices(x) * self._units

    def level(self, x: Tensor) -> Tensor:
        """What the contract is written on."""
        if self.average in ("best", "worst"):
            return self.performances(x).amax(-1) if self.average == "best" else self.performances(x).amin(-1)
        prices = self.prices(x)
        return (prices.log() @ self._weights).exp() if self.average == "geometric" else prices @ self._weights

    def _distance(self, x: Tensor, barrier: float, down: bool) -> Tensor:
        """Where any one asset can reach the barrier, each is a face."""
        above = (self.performances(x) if self.average == ("worst" if down else "best") else self.level(x)) - barrier
        return above if down else -above

    def _knock_in(self, dates: Sequence[float] | None, chooses: bool = False) -> Event:
        linear = self.lend == self.debt_rate and not chooses
        return Switch(self._to_barrier, self._flag, linear) if dates is None else Update(self._flag_if_beyond, dates)

    def _flag(self, t: Tensor, x: Tensor) -> Tensor:
        return pad(self.prices(x), (0, 1), value=1.0)

    def _flag_if_beyond(self, t: Tensor, x: Tensor) -> Tensor:
        beyond = self._to_barrier(t, x).reshape(len(x), -1).amin(-1, keepdim=True) <= 0
        return torch.where(beyond, self._flag(t, x), x)

    def _to_barrier(self, t: Tensor, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _subject(self) -> str:
        kind = self.average if self.average in ("best", "worst") else f"{self.average} average"
        return f"{kind} of {len(self.tickers)} assets" if len(self.tickers) > 1 else f"asset {self.tickers[0]}"

    def terms(self) -> dict[str, str]:
        """The contract, in words."""
        return {"rates": f"{100 * self.lend:g}% on cash, {100 * self.debt_rate:g}% on debt"}
