"""A Bermudan call on the best of d independent assets (Becker, Cheridito and Jentzen 2019)."""

from dataclasses import fields

import torch
from torch import Tensor

from bsde_rl.equations import parameters
from bsde_rl.equations.benchmark import Benchmark
from bsde_rl.errors import MOST_STEPS, require_count
from bsde_rl.problem.events import Exercise

# The middles of their 95% intervals, by d and whether the volatilities are uneven.
_PUBLISHED = {
    (2, False): 13.895,
    (5, False): 26.156,
    (20, False): 51.676,
    (100, False): 83.61,
    (500, False): 116.448,
    (50, True): 227.926,
}


class MaxCall(parameters.MaxCall, Benchmark):
    def _set_up(self) -> None:
        super()._set_up()
        require_count("pde.dates", self.dates, most=MOST_STEPS)
        rising = 0.1 + torch.arange(1, self.dim + 1, dtype=torch.float64) / (2 * self.dim)
        self._volatilities = rising if self.uneven else torch.full_like(rising, self.volatility)
        self._log_growth = self.rate - self.dividend - self._volatilities**2 / 2
        self.events = (Exercise(self._payoff, [self.horizon * k / self.dates for k in range(1, self.dates + 1)]),)

    def origin(self) -> Tensor:
        return torch.full((self.dim,), self.spot, dtype=torch.float64)

    def drift(self, t: Tensor, x: Tensor) -> Tensor:
        return (self.rate - self.dividend) * x

    def diffuse(self, t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        return self._volatilities * x * dw

    def exact_step(self, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        return torch.addcmul(self._log_growth * dt[:, None], self._volatilities, dw).exp() * x

    def driver(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return -self.rate * y

    def terminal(self, x: Tensor) -> Tensor:
        return (x.amax(-1) - self.strike).relu()

    def _payoff(self, t: Tensor, x: Tensor) -> Tensor:
        return self.terminal(x)

    def published_reference(self) -> float | None:
        changed = {item.name for item in fields(self) if getattr(self, item.name) != item.default}
        return _PUBLISHED.get((self.dim, self.uneven)) if changed <= {"dim", "steps", "uneven"} else None
