"""Random equations that are rough in time, in space or in their tails, with answers in closed form."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from benchmarks.families import Dice
from benchmarks.formula import Formula
from benchmarks.rough_cases import DAY, black_scholes, stairs, stairs_integral


def _tail(level: float) -> float:
    return math.erfc(level / math.sqrt(2)) / 2


def term_structure(dice: Dice) -> Formula:
    """A geometric basket under a stepped rate and a stepped volatility with one loud day."""
    horizon, dim = dice.number(0.5, 5), round(dice.number(1, 6))
    loud = dice.number(0, 0.9) * horizon
    changes = sorted([*(horizon * dice.vector(4, 0, 1)).tolist(), loud, loud + DAY])
    levels = [2.5 if start == loud else dice.number(0.1, 0.4) for start in (0, *changes)]
    moves, rates = sorted((horizon * dice.vector(3, 0, 1)).tolist()), dice.vector(4, 0, 0.1).tolist()
    volatility, rate = stairs(changes, levels), stairs(moves, rates)
    variance = stairs_integral(changes, [level**2 for level in levels], horizon)
    spot = 100 * math.exp(variance / dim / 2 - variance / 2)
    return Formula(
        [100.0] * dim,
        horizon,
        answer=black_scholes(100, stairs_integral(moves, rates, horizon), variance / dim, spot),
        drift=lambda t, x: rate(t)[:, None] * x,
        diffuse=lambda t, x, dw: volatility(t)[:, None] * x * dw,
        driver=lambda t, x, y, z: -rate(t) * y,
        terminal=lambda x: (x.log().mean(1).exp() - 100).relu(),
    )


def pulses(dice: Dice) -> Formula:
    """Under a quadratic driver, a smooth pulse of a day's width in the source, and a kick of one day in the drift."""
    horizon, slope = dice.number(2, 30), dice.vector(8)
    pulse, kick = (dice.number(0.05, 0.95) * horizon for _ in range(2))
    slope, push = slope / slope.norm() / horizon**0.5, dice.vector(8)

    def driver(t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return 2 * (-(((t - pulse) / DAY) ** 2) / 2).exp() / (DAY * math.sqrt(2 * math.pi)) - z.square().sum(1) / 2

    return Formula(
        [0.0] * 8,
        horizon,
        answer=3 + 2 + float(slope @ push) - 0.5,
        drift=lambda t, x: ((t > kick) & (t <= kick + DAY))[:, None] * push / DAY,
        driver=driver,
        terminal=lambda x: 3 + x @ slope,
    )


def stopped(dice: Dice) -> Formula:
    """A correlated pair whose first coordinate stops at a wall. g is one while it has not."""
    wall, mixing = dice.number(0.7, 1.5), dice.number(-0.8, 0.8)

    def diffuse(t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        second = mixing * dw[:, 0] + math.sqrt(1 - mixing**2) * dw[:, 1]
        return torch.stack([dw[:, 0] * (x[:, 0] < wall), second], 1)

    return Formula(
        [0.0, 0.0],
        1.0,
        answer=11 - 2 * _tail(wall),
        diffuse=diffuse,
        terminal=lambda x: 10 + (x[:, 0] < wall) + 0.1 * x[:, 1],
    )


def corridor(dice: Dice) -> Formula:
    """A coupon accrues while one direction is above a level, and from a date that a noiseless clock sets."""
    (sigma, direction), level, date = dice.ridge(4, 1.0), dice.number(-0.5, 0.5), dice.number(0.2, 0.8)
    times = (np.arange(20_000) + 0.5) / 20_000
    accrued = np.mean([_tail(level / math.sqrt(t)) for t in times])
    return Formula(
        [0.0] * 5,
        1.0,
        4,
        answer=10 + accrued + (1 - date),
        drift=lambda t, x: torch.tensor([0.0, 0, 0, 0, 1]).expand_as(x),
        diffuse=lambda t, x, dw: torch.cat([dw @ sigma.T, 0 * dw[:, :1]], 1),
        driver=lambda t, x, y, z: (x[:, :4] @ direction > level).to(y) + (x[:, 4] > date),
        terminal=lambda x: torch.full_like(x[:, 0], 10),
    )


def tail_loss(dice: Dice) -> Formula:
    """Among 30 correlated factors, a loss far out along one axis, and a far smaller gain along the payoff's slope."""
    (sigma, direction), axis, reach = dice.ridge(30, 1.0), round(dice.number(0, 29)), dice.number(3.8, 5)
    edge, loss = reach * sigma[axis].norm(), 0.02 / _tail(reach)
    return Formula(
        [0.0] * 30,
        1.0,
        answer=2 - 0.02 + 0.01,
        diffuse=lambda t, x, dw: dw @ sigma.T,
        terminal=lambda x: (
            2 + 0.1 * x @ direction - loss * (x[:, axis] < -edge) + 0.01 / _tail(4.5) * (x @ direction > 4.5)
        ),
    )


def far_well(dice: Dice) -> Formula:
    """A cheap place lies four to five standard deviations out along one of a few axes."""
    dim, place, lam = (
        round(dice.number(1, 4)),
        dice.number(4, 5) * (-1) ** round(dice.number(0, 1)),
        dice.number(0.7, 1.5),
    )
    depth, nodes = (place**2 / 2 + dice.number(4, 9)) / lam, torch.linspace(-9, 9, 20_001, dtype=torch.float64)

    def along(x: Tensor) -> Tensor:
        return 0.1 * x**2 - depth * (-((x - place) ** 2)).exp()

    first = -((-(nodes**2) / 2).log_softmax(0) - lam * along(nodes)).logsumexp(0).item() / lam
    return Formula(
        [0.0] * dim,
        1.0,
        answer=first + (dim - 1) * math.log(1 + 0.2 * lam) / (2 * lam),
        driver=lambda t, x, y, z: -lam * z.square().sum(1) / 2,
        terminal=lambda x: along(x[:, -1]) + 0.1 * x[:, :-1].square().sum(1),
    )


def wings(dice: Dice) -> Formula:
    """A call on the geometric mean of a few assets, two to four standard deviations out of the money."""
    dim, volatility, horizon = round(dice.number(1, 8)), dice.number(0.15, 0.6), dice.number(0.2, 4)
    variance = volatility**2 * horizon
    strike, spot = (
        100 * math.exp(dice.number(2, 4) * math.sqrt(variance / dim)),
        100 * math.exp(variance / dim / 2 - variance / 2),
    )
    return Formula(
        [100.0] * dim,
        horizon,
        answer=black_scholes(strike, 0.02 * horizon, variance / dim, spot),
        drift=lambda t, x: 0.02 * x,
        diffuse=lambda t, x, dw: volatility * x * dw,
        driver=lambda t, x, y, z: -0.02 * y,
        terminal=lambda x: (x.log().mean(1).exp() - strike).relu(),
    )


ROUGH_FAMILIES: dict[str, Callable[[Dice], Formula]] = {
    family.__name__: family for family in (term_structure, pulses, stopped, corridor, tail_loss, far_well, wings)
}
