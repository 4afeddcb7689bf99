"""The functions of time on which the networks' coefficients depend."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bsde_rl.problem.calendar import Calendar, interpolate

_POLYNOMIALS, _LAYERS = 7, 3
TIME_TERMS = _POLYNOMIALS + _LAYERS  # which every basis starts with
_STAIR_SIZE = 0.3


@dataclass(frozen=True)
class TimeBasis:
    horizon: float
    calendar: Calendar | None

    @property
    def terms(self) -> int:
        return TIME_TERMS + (0 if self.calendar is None else self.calendar.stairs.shape[1])

    def clock(self, t: Tensor) -> Tensor:
        return t if self.calendar is None else self.calendar.to_clock(t)

    def __call__(self, t: Tensor) -> Tensor:
        """Chebyshev polynomials in the square root of the time left, the scale on which a kink smooths out.

        Damping the high orders slows their learning, which keeps the gradient at t = 0 from wobbling. Then come
        layers at T, each six times thinner than the one before, such as a strong control makes, and any stairs.
        """
        order = torch.arange(_POLYNOMIALS, device=t.device, dtype=t.dtype)
        left = (1 - self.clock(t)[:, None] / self.horizon).clamp(0, 1)
        terms = [
            ((2 * left.sqrt() - 1).acos() * order).cos() / (1 + order / 2) ** 2,
            0.3 / (1 + 8 * 6 ** order[:_LAYERS] * left),
        ]
        if self.calendar is not None:
            terms.append(_STAIR_SIZE * interpolate(t, self.calendar.knots.to(t), self.calendar.stairs.to(t)))
        return torch.cat(terms, 1)

    def stretched(self, horizon: float) -> "TimeBasis":
        """The same functions of t / T, for another horizon."""
        factor, calendar = horizon / self.horizon, self.calendar
        return TimeBasis(
            horizon, calendar and calendar._replace(knots=factor * calendar.knots, clock=factor * calendar.clock)
        )
