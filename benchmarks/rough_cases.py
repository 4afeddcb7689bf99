"""Ordinary problems that are rough in time, in space or in their tails, with their right values."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from benchmarks.formula import Formula, Function

DAY = 1 / 365


def black_scholes(strike: float, interest: float, variance: float, spot: float = 100.0) -> float:
    """A call, from the integrals of the rate and of the variance over its life."""
    above = (math.log(spot / strike) + interest + variance / 2) / math.sqrt(variance)
    chances = [(1 + math.erf(level / math.sqrt(2))) / 2 for level in (above, above - math.sqrt(variance))]
    return spot * chances[0] - strike * math.exp(-interest) * chances[1]


def stairs(changes: Sequence[float], levels: Sequence[float]) -> Function:
    edges, heights = torch.tensor(changes, dtype=torch.float64), torch.tensor(levels, dtype=torch.float64)
    return lambda t: heights[torch.bucketize(t, edges, right=True)]


def stairs_integral(changes: Sequence[float], levels: Sequence[float], horizon: float) -> float:
    return sum(
        level * (end - start) for level, start, end in zip(levels, [0, *changes], [*changes, horizon], strict=True)
    )


def stepped_call(
    interest: float, changes: Sequence[float], volatilities: Sequence[float], strike: float = 100, horizon: float = 1
) -> Formula:
    volatility = stairs(changes, volatilities) if changes else None
    variance = stairs_integral(changes, [level**2 for level in volatilities], horizon)
    return Formula(
        [100.0],
        horizon,
        answer=black_scholes(strike, interest * horizon, variance),
        drift=lambda t, x: interest * x,
        diffuse=lambda t, x, dw: (volatility(t)[:, None] if volatility else volatilities[0]) * x * dw,
        driver=lambda t, x, y, z: -interest * y,
        terminal=lambda x: (x[:, 0] - strike).relu(),
    )


def moving_rate(moves: bool = True) -> Formula:
    return Formula(
        [0.0],
        1.0,
        answer=math.exp(-0.07),
        driver=lambda t, x, y, z: -(torch.where(t < 0.5, 0.02, 0.12) if moves else 0.07) * y,
        terminal=lambda x: 1 + 0.1 * x[:, 0],
    )


def coupons(horizon: float = 1.0, days: float = 7, volatility: float = 0.2, even: bool = False) -> Formula:
    def driver(t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        ends = [share * horizon for share in (0.25, 0.5, 0.75)]
        return 3 / (days * DAY) * sum(((t >= end - days * DAY) & (t < end)).to(y) for end in ends)

    return Formula(
        [100.0],
        horizon,
        answer=109.0,
        diffuse=lambda t, x, dw: volatility * x * dw,
        driver=(lambda t, x, y, z: torch.full_like(y, 9 / horizon)) if even else driver,
        terminal=lambda x: x[:, 0],
    )


def time_in_a_ball() -> Formula:
    """The mean time to leave the unit ball is 1 / d, and by T = 0.5 all but 1e-7 of it has passed."""

    def inside(x: Tensor) -> Tensor:
        return (x.square().sum(1) < 1).to(x)

    return Formula(
        [0.0] * 10,
        0.5,
        answer=0.1,
        diffuse=lambda t, x, dw: inside(x)[:, None] * dw,
        driver=lambda t, x, y, z: inside(x),
        terminal=lambda x: torch.zeros_like(x[:, 0]),
    )


def heston() -> Formula:
    def diffuse(t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        shocks = torch.stack([x[:, 0] * dw[:, 0], -0.7 * dw[:, 0] + math.sqrt(0.51) * dw[:, 1]], 1)
        return x[:, 1:].clamp(min=0).sqrt() * shocks

    return Formula(
        [100.0, 0.04],
        1.0,
        answer=7.402553,
        drift=lambda t, x: torch.stack([0.03 * x[:, 0], 0.04 - x[:, 1].clamp(min=0)], 1),
        diffuse=diffuse,
        driver=lambda t, x, y, z: -0.03 * y,
        terminal=lambda x: (x[:, 0] - 100).relu(),
    )


def quadratic(t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
    return -z.square().sum(1) / 2


def _line(answer: float, start: float = 0.0, **methods: Function) -> Formula:
    return Formula([start], 1.0, answer=answer, **methods)


# Release 0.1.0 ended `ok` on these, with the truth far outside its interval.
MISLEADING: dict[str, Callable[[], Formula]] = {
    "moving_rate": moving_rate,
    "moving_volatility": lambda: stepped_call(0.0, [0.5], [0.2, 0.3]),
    "loud_day": lambda: stepped_call(0.05, [0.41, 0.41 + 1 / 252], [0.2, 1.5, 0.2]),
    "coupons": coupons,
    "days_in_30_years": lambda: coupons(30.0, 1, 0.04),
    "ball": time_in_a_ball,
    "jump_in_z": lambda: _line(
        1.90390, 0.3, driver=lambda t, x, y, z: -0.3 * (z[:, 0].abs() > 0.3), terminal=lambda x: 2 + x[:, 0].sin()
    ),
    "rare_loss": lambda: _line(1.013346, terminal=lambda x: 1 + 0.01 * x[:, 0] + 1000 * (x[:, 0] < -4.2)),
    "rare_source": lambda: _line(
        0.0193, uncertainty=5e-5, driver=lambda t, x, y, z: 1e6 * (x[:, 0] > 5), terminal=lambda x: 0 * x[:, 0]
    ),
    "far_strategy": lambda: _line(
        -6.8977,
        driver=quadratic,
        terminal=lambda x: 1 + 0.1 * x[:, 0] ** 2 - 25 * (-2 * (x[:, 0] - 5) ** 2).exp(),
    ),
    "no_noise": lambda: Formula(
        [100.0],
        1.0,
        answer=100 * math.exp(-0.02) - 102 * math.exp(-0.05),
        drift=lambda t, x: 0.03 * x,
        diffuse=lambda t, x, dw: 0 * dw,
        driver=lambda t, x, y, z: -0.05 * y,
        terminal=lambda x: (x[:, 0] - 102).relu(),
    ),
}

# It took minutes on these, or did not meet the tolerance.
SLOW: dict[str, Callable[[], Formula]] = {
    "five_volatilities": lambda: stepped_call(0.05, [0.1, 0.27, 0.52, 0.77], [0.45, 0.3, 0.22, 0.35, 0.18]),
    "heston": heston,
    "cir_bond": lambda: Formula(
        [0.05],
        10.0,
        answer=0.723688,
        drift=lambda t, x: 0.1 * (0.1 - x),
        diffuse=lambda t, x, dw: 0.5 * x.clamp(min=0).sqrt() * dw,
        driver=lambda t, x, y, z: -x[:, 0] * y,
        terminal=lambda x: torch.ones_like(x[:, 0]),
    ),
    "far_call": lambda: stepped_call(0.05, [], [0.2], strike=180),
    "wild_call": lambda: stepped_call(0.03, [], [0.8], horizon=10),
    "short_digital": lambda: Formula(
        [100.0], 0.08, answer=0.488718, diffuse=lambda t, x, dw: 0.2 * x * dw, terminal=lambda x: x[:, 0] > 100
    ),
    "thirty_kinks": lambda: Formula(
        [0.0] * 30, 1.0, answer=8.170869, driver=quadratic, terminal=lambda x: x.relu().sum(1)
    ),
    "double_wells": lambda: Formula(
        [-1.0] * 10,
        1.0,
        answer=22.42735,
        drift=lambda t, x: -4 * x * (x * x - 1),
        driver=quadratic,
        terminal=lambda x: (x - 1).square().sum(1),
    ),
}

# The same problems with their jumps in time averaged away.
SMOOTH_TWINS: dict[str, Callable[[], Formula]] = {
    "moving_rate": lambda: moving_rate(moves=False),
    "moving_volatility": lambda: stepped_call(0.0, [], [math.sqrt(0.065)]),
    "loud_day": lambda: stepped_call(0.05, [], [math.sqrt(0.04 + 2.21 / 252)]),
    "coupons": lambda: coupons(even=True),
    "days_in_30_years": lambda: coupons(30.0, 1, 0.04, even=True),
    "five_volatilities": lambda: stepped_call(0.05, [], [math.sqrt(0.085727)]),
}
