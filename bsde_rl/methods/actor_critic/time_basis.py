"""The functions of time on which the networks' coefficients depend."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bsde_rl.problem.calendar import Calendar, interpolate
from bsde_rl.problem.problem import Problem

_POLYNOMIALS, _LAYERS = 7, 3
TIME_TERMS = _POLYNOMIALS + _LAYERS  # which every basis starts with
_STAIR_SIZE = 0.3
_PHASE_TERMS = 4
_MOST_OWN_PERIODS = 16  # between dates, up to which each has a term of its own
_MOST_COUNTDOWNS = 8
_PERIOD_SIZE = 0.15


@dataclass(frozen=True)
class TimeBasis:
    horizon: float
    calendar: Calendar | None
    schedules: tuple[tuple[float, ...], ...] = ()  # each event's dates within (0, T)
    still: bool = False  # the problem is stationary

    @property
    def dates(self) -> list[float]:
        return sorted(set().union(*self.schedules))

    @property
    def date_terms(self) -> int:
        """The last terms. They are what lets V jump at a date."""
        if not self.schedules:
            return 0
        periods = len(self.dates) + 1
        return _PHASE_TERMS + (periods if periods <= _MOST_OWN_PERIODS else len(self.schedules[:_MOST_COUNTDOWNS]))

    @property
    def terms(self) -> int:
        return TIME_TERMS + (0 if self.calendar is None else self.calendar.stairs.shape[1]) + self.date_terms

    def clock(self, t: Tensor) -> Tensor:
        if self.still:
            return torch.zeros_like(t)
        return t if self.calendar is None else self.calendar.to_clock(t)

    def _period(self, t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Its index, its start and its end."""
        edges = t.new_tensor([0.0, *self.dates, self.horizon])
        index = torch.bucketize(t.contiguous(), edges[1:-1], right=True)
        return index, edges[index], edges[index + 1]

    def pace(self, t: Tensor, dt: Tensor) -> tuple[Tensor, Tensor]:
        """On the clock: the length of a step, and the time from its start to the next date or T."""
        if self.still:
            return dt, torch.full_like(dt, self.horizon)
        now, end = self.clock(t), self.clock(self._period(t)[2]) if self.schedules else self.horizon
        return self.clock(t + dt) - now, end - now

    def _of_dates(self, t: Tensor) -> list[Tensor]:
        """The phase terms vanish just after a date, which is all that training sees where dates are dense."""
        index, start, end = self._period(t)
        left, periods = ((end - t) / (end - start)).clamp(0, 1), len(self.dates) + 1
        size, late = ((end - start) / self.horizon).sqrt(), 2 * end / self.horizon - 1
        rise = 1 - left.sqrt()
        phase = torch.stack([1 - left, rise, rise * late, rise**3], 1) * size[:, None]
        if periods <= _MOST_OWN_PERIODS:
            return [phase, _PERIOD_SIZE * torch.nn.functional.one_hot(index, periods).to(t)]
        schedules = map(t.new_tensor, self.schedules[:_MOST_COUNTDOWNS])
        passed = [torch.bucketize(t.contiguous(), dates, right=True) / len(dates) for dates in schedules]
        return [phase, torch.stack(passed, 1).to(t) - t[:, None] / self.horizon]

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
        return torch.cat(terms + self._of_dates(t) if self.schedules else terms, 1)

    def stretched(self, horizon: float) -> "TimeBasis":
        """The same functions of t / T, for another horizon."""
        if self.still:
            return self
        factor, calendar = horizon / self.horizon, self.calendar
        return replace(
            self,
            horizon=horizon,
            calendar=calendar and calendar._replace(knots=factor * calendar.knots, clock=factor * calendar.clock),
        )


def time_basis_for(problem: Problem, calendar: Calendar | None, life: float | None = None) -> TimeBasis:
    """A saved critic brings its own calendar and, if stationary, its typical time."""
    if problem.stationary:
        return TimeBasis(life or problem.life, None, still=True)
    inner = (tuple(date for date in item.dates or () if 0 < date < problem.horizon) for item in problem.agenda.dated)
    return TimeBasis(problem.horizon, calendar, tuple(dict.fromkeys(filter(None, inner))))
