"""A note that ends early, with its coupons, once the assets stand high enough, and else may lose with them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bsde_rl.equations import parameters
from bsde_rl.equations.basket_checks import check_market, check_note, describe_dates, read_dates
from bsde_rl.equations.market import PAR, Market
from bsde_rl.problem.events import Absorb, Event, Payment

_QUARTERS = 4
_REACHED = 1e-6  # of a level: one that is met exactly counts, whatever the rounding


@dataclass(eq=False, kw_only=True)
class Autocall(parameters.Autocall, Market):
    def _set_up(self) -> None:
        check_market(self)
        check_note(self)
        count = max(1, round(_QUARTERS * self.horizon)) if self.dates is None else self.dates
        self._dates = read_dates("dates", count, self.horizon) or ()
        watched = read_dates("protection_dates", self.protection_dates, self.horizon, "final", "continuous")
        events: list[Event] = [] if self.coupon_level is None else [Payment(self._coupon, self._dates)]
        events.append(Absorb(self._below_call, self._redemption, self._dates))
        if self.protection_dates != "final":
            events.insert(0, self._knock_in(watched))
        self._set_up_market(self.lend, self.lend != self.debt_rate, events, flagged=self.protection_dates != "final")

    def level(self, x: Tensor) -> Tensor:
        if self.average != "arithmetic":
            return super().level(x)
        return self.performances(x) @ (self._weights / self._weights.sum())

    def _coupon(self, t: Tensor, x: Tensor) -> Tensor:
        assert self.coupon_level is not None
        return self.coupon * (self.level(x) >= self.coupon_level * (1 - _REACHED)).to(x.dtype)

    def _below_call(self, t: Tensor, x: Tensor) -> Tensor:
        return self.call_level * (1 - _REACHED) - self.level(x)

    def _to_barrier(self, t: Tensor, x: Tensor) -> Tensor:
        return self._distance(x, self.protection, down=True)

    def _redemption(self, t: Tensor, x: Tensor) -> Tensor:
        passed = torch.bucketize(t.contiguous(), t.new_tensor(self._dates) - _REACHED * self.horizon, right=True)
        return PAR + self.coupon * passed.to(x.dtype) * (self.coupon_level is None)

    def terminal(self, x: Tensor) -> Tensor:
        level = self.level(x)
        exposed = x[:, -1] if self.flagged else level < self.protection
        return PAR - exposed * (PAR - level).relu()

    def terms(self) -> dict[str, str]:
        paid = "paid together when called" if self.coupon_level is None else f"paid at or above {self.coupon_level:g}"
        watched = "at the end" if self.protection_dates == "final" else describe_dates(self.protection_dates)
        return {
            "contract": f"autocall on the {self._subject()}, {self.horizon:g} years, notional {PAR:g}",
            "called": f"at or above {self.call_level:g}, {describe_dates(self._dates)}",
            "coupon": f"{self.coupon:g} a date, {paid}",
            "protection": f"lost below {self.protection:g}, watched {watched}",
        } | super().terms()
