"""Calls and puts on several assets, perhaps with early exercise or a barrier.

With no barrier the price is homogeneous of degree one in the prices and the strike, so the hedge's cash is the strike
times the price's derivative in the strike. That derivative is negative for a call and positive for a put, so the cash
never changes sign: at a positive strike a call's hedge always borrows and a put's always lends, and at a negative one
the reverse. The two-rate equation is then solved exactly by the one with that rate alone. Unlike the two-rate driver,
this needs no inverse of the correlation matrix, so a singular one works.
"""

from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.special import ndtr

from bsde_rl.equations.basket_checks import check_contract, check_market, describe_dates, read_dates
from bsde_rl.equations.market import PAR, Market
from bsde_rl.equations.parameters import Contract
from bsde_rl.errors import InputError
from bsde_rl.problem.events import Absorb, Event, Exercise

_ONE_RATE_RESTS_ON = ("terminal", "level", "driver", "drift", "diffuse", "exact_step")


@dataclass(eq=False, kw_only=True)
class Basket(Contract, Market):
    def __setattr__(self, name: str, value: Any) -> None:
        if name in _ONE_RATE_RESTS_ON and "rate" in vars(self):
            self._require_one_rate(name)
        super().__setattr__(name, value)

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
        self.side = 1.0 if self.payoff == "call" else -1.0
        rate = self.borrow if (self.payoff == "call") == (self.strike >= 0) else self.lend
        barred = self.barrier is not None
        flagged = barred and self.knock.endswith("in")
        self._set_up_market(rate, barred and self.lend != self.borrow, self._events(), flagged)
        starts_above = self.barrier is not None and bool(self.level(self.x0[None]) > self.barrier)
        self._down = self.knock.startswith("down") if "-" in self.knock else starts_above

    def _events(self) -> list[Event]:
        """On one date, the barrier acts before the holder chooses."""
        events: list[Event] = []
        if self.barrier is not None:
            dates = read_dates("barrier_dates", self.barrier_dates, self.horizon, "continuous")
            knocks_in = self.knock.endswith("in")
            events.append(
                self._knock_in(dates, self.exercise != "european")
                if knocks_in
                else Absorb(self._to_barrier, self.rebate or None, dates)
            )
        dates = read_dates("exercise", self.exercise, self.horizon, "european", "american")
        return events if self.exercise == "european" else [*events, Exercise(self._exercised, dates)]

    def _to_barrier(self, t: Tensor, x: Tensor) -> Tensor:
        assert self.barrier is not None
        return self._distance(x, self.barrier, self._down)

    def _exercised(self, t: Tensor, x: Tensor) -> Tensor:
        return self.terminal(x) - self.rebate * (1 - x[:, -1]) if self.flagged else self.terminal(x)

    def terminal(self, x: Tensor) -> Tensor:
        payoff = (self.side * (self.level(x) - self.strike)).relu()
        return payoff * x[:, -1] + self.rebate * (1 - x[:, -1]) if self.flagged else payoff

    def terms(self) -> dict[str, str]:
        subject = self._subject() + (f", each from {PAR:g}" if self.average in ("best", "worst") else "")
        terms = {
            "contract": f"{self.payoff} on the {subject}, strike {self.strike:g}, {self.horizon:g} years",
            "exercise": self.exercise if isinstance(self.exercise, str) else describe_dates(self.exercise),
        }
        if self.barrier is not None:
            kind = f"{'down' if self._down else 'up'}-and-{'in' if self.flagged else 'out'} at {self.barrier:g}"
            terms["barrier"] = f"{kind}, watched {describe_dates(self.barrier_dates)}, rebate {self.rebate:g}"
        return terms | super().terms()

    def exact(self, t: Tensor, x: Tensor) -> Tensor | None:
        """Black's formula, since a geometric average is lognormal."""
        if self.average != "geometric" or self.strike <= 0 or self.events:
            return None
        if (variance := (self._loadings @ self._weights).square().sum()) < 1e-16:
            return None
        left = self.horizon - t
        forward = (x.log() @ self._weights + (self._log_growth @ self._weights + variance / 2) * left).exp()
        spread = (variance * left).sqrt()
        above = (forward / self.strike).log() / spread + spread / 2
        expected: Tensor = forward * ndtr(self.side * above) - self.strike * ndtr(self.side * (above - spread))
        return self.side * expected * (-self.rate * left).exp()
