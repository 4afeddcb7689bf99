"""Random equations with closed-form solutions and no symmetry. `draw(name, seed)` makes one."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtr

from benchmarks.formula import Formula, Function


class Dice:
    def __init__(self, seed: int, name: str) -> None:
        self.random = np.random.default_rng([seed, *name.encode()])

    def number(self, low: float, high: float) -> float:
        return float(self.random.uniform(low, high))

    def vector(self, dim: int, low: float = -1.0, high: float = 1.0) -> Tensor:
        return torch.tensor(self.random.uniform(low, high, dim))

    def matrix(self, rows: int, columns: int) -> Tensor:
        return torch.tensor(self.random.normal(size=(rows, columns))) / math.sqrt(columns)

    def definite(self, dim: int, low: float, high: float) -> Tensor:
        axes = torch.linalg.qr(self.matrix(dim, dim)).Q
        return axes * self.vector(dim, low, high) @ axes.T

    def ridge(self, dim: int, speed: float) -> tuple[Tensor, Tensor]:
        """A dense sigma, and a direction along which x diffuses at this speed."""
        sigma, direction = self.definite(dim, 0.5, 1.5), self.vector(dim)
        return sigma, direction * speed / (direction @ sigma).norm()


def _constant(sigma: Tensor) -> Function:
    return lambda t, x, dw: dw @ sigma.T


def _quadratic(lam: float) -> Function:
    return lambda t, x, y, z: -lam / 2 * z.square().sum(1)


def _gaussian_cost(mean: Tensor, covariance: Tensor, cost: Tensor, lam: float) -> Tensor:
    """-ln E exp(-lam X' cost X) / lam for Gaussian X, row by row."""
    stretch = torch.eye(len(cost)) + 2 * lam * covariance @ cost
    return (mean @ cost * torch.linalg.solve(stretch, mean[..., None])[..., 0]).sum(1) + stretch.logdet() / (2 * lam)


def _black(forward: Tensor, strike: Tensor | float, variance: Tensor) -> Tensor:
    above = ((forward / strike).log() + variance / 2) / variance.sqrt()
    return forward * ndtr(above) - strike * ndtr(above - variance.sqrt())


def dense_control(dice: Dice, dim: int = 50) -> Formula:
    sigma, cost, goal = dice.definite(dim, 0.5, 1.5), dice.definite(dim, 0.2, 1.5), dice.vector(dim)
    horizon, lam = dice.number(0.3, 1), dice.number(0.5, 1.5)
    return Formula(
        dice.vector(dim),
        horizon,
        diffuse=_constant(sigma),
        driver=_quadratic(lam),
        terminal=lambda x: ((x - goal) @ cost * (x - goal)).sum(1),
        exact=lambda t, x: _gaussian_cost(x - goal, (horizon - t)[:, None, None] * (sigma @ sigma.T), cost, lam),
    )


def reverting_control(dice: Dice) -> Formula:
    """Twelve mean-reverting states, steered through six noises."""
    sigma, cost, level, lam = dice.matrix(12, 6), dice.definite(12, 0.2, 1.5), dice.vector(12), dice.number(0.5, 2)
    pull = dice.definite(12, 0.3, 2) + 0.5 * dice.matrix(12, 12)
    generator = torch.cat([torch.cat([pull, sigma @ sigma.T], 1), torch.cat([0 * pull, -pull.T], 1)])

    def exact(t: Tensor, x: Tensor) -> Tensor:
        blocks = torch.linalg.matrix_exp((1 - t)[:, None, None] * generator)  # Van Loan's formula
        decay = blocks[:, 12:, 12:].mT
        return _gaussian_cost(level + (decay @ (x - level)[..., None])[..., 0], decay @ blocks[:, :12, 12:], cost, lam)

    return Formula(
        2 * dice.vector(12),
        1.0,
        6,
        drift=lambda t, x: (level - x) @ pull.T,
        diffuse=_constant(sigma),
        driver=_quadratic(lam),
        terminal=lambda x: (x @ cost * x).sum(1),
        exact=exact,
    )


def two_wells(dice: Dice) -> Formula:
    """A control problem that must choose between two goals."""
    sigma, lam = dice.definite(5, 0.6, 1.4), dice.number(1, 2)
    wells = [(1.5 * dice.vector(5), dice.definite(5, 0.3, 1.2)) for _ in range(2)]

    def softest(costs: list[Tensor]) -> Tensor:
        return 1 - torch.logsumexp(-lam * torch.stack(costs), 0) / lam

    return Formula(
        0.5 * dice.vector(5),
        1.0,
        diffuse=_constant(sigma),
        driver=_quadratic(lam),
        terminal=lambda x: softest([((x - goal) @ cost * (x - goal)).sum(1) for goal, cost in wells]),
        exact=lambda t, x: softest(
            [_gaussian_cost(x - goal, (1 - t)[:, None, None] * (sigma @ sigma.T), cost, lam) for goal, cost in wells]
        ),
    )


def gaussian_bond(dice: Dice) -> Formula:
    """A five-year bond under ten correlated mean-reverting factors. g is constant."""
    speed, level, sigma = dice.vector(10, 0.2, 2), dice.vector(10, 0, 0.02), 0.03 * dice.matrix(10, 10)

    def exact(t: Tensor, x: Tensor) -> Tensor:
        left = 5 - t[:, None]
        duration = -(-speed * left).expm1() / speed
        both = speed[:, None] + speed
        overlap = left[..., None] - duration[:, None] - duration[..., None] - (-both * left[..., None]).expm1() / both
        variance = (overlap * (sigma @ sigma.T) / speed.outer(speed)).sum((1, 2))
        return (variance / 2 - (level * left + (x - level) * duration).sum(1)).exp()

    return Formula(
        dice.vector(10, -0.01, 0.03),
        5.0,
        drift=lambda t, x: speed * (level - x),
        diffuse=_constant(sigma),
        driver=lambda t, x, y, z: -x.sum(1) * y,
        terminal=lambda x: torch.ones_like(x[:, 0]),
        exact=exact,
    )


def square_root_bond(dice: Dice) -> Formula:
    """Cox-Ingersoll-Ross factors, some of which reach zero."""
    speed, level, noise = dice.vector(5, 0.3, 1.5), dice.vector(5, 0.02, 0.08), dice.vector(5, 0.1, 0.35)
    horizon, rate = dice.number(1, 3), (speed**2 + 2 * noise**2).sqrt()

    def exact(t: Tensor, x: Tensor) -> Tensor:
        left = horizon - t[:, None]
        below = (rate + speed) * (rate * left).expm1() + 2 * rate
        constant = 2 * speed * level / noise**2 * ((2 * rate / below).log() + (speed + rate) * left / 2)
        return (constant - 2 * (rate * left).expm1() / below * x).sum(1).exp()

    return Formula(
        dice.vector(5, 0.01, 0.1),
        horizon,
        drift=lambda t, x: speed * (level - x),
        diffuse=lambda t, x, dw: noise * x.clamp(min=0).sqrt() * dw,
        driver=lambda t, x, y, z: -x.sum(1) * y,
        terminal=lambda x: torch.ones_like(x[:, 0]),
        exact=exact,
    )


def asian(dice: Dice) -> Formula:
    """A call on the geometric mean over time, which a second state with no noise accumulates."""
    volatility, rate, strike = dice.number(0.15, 0.4), dice.number(0, 0.08), dice.number(90, 105)

    def exact(t: Tensor, x: Tensor) -> Tensor:
        variance = volatility**2 * (1 - t) ** 3 / 3
        mean = x[:, 1] + (1 - t) * x[:, 0].log() + (rate - volatility**2 / 2) * (1 - t) ** 2 / 2
        return (-rate * (1 - t)).exp() * _black((mean + variance / 2).exp(), strike, variance)

    return Formula(
        [100, 0],
        1.0,
        1,
        drift=lambda t, x: torch.stack([rate * x[:, 0], x[:, 0].log()], 1),
        diffuse=lambda t, x, dw: torch.cat([volatility * x[:, :1] * dw, torch.zeros_like(dw)], 1),
        driver=lambda t, x, y, z: -rate * y,
        terminal=lambda x: (x[:, 1].exp() - strike).relu(),
        exact=exact,
    )


def seasonal_exchange(dice: Dice) -> Formula:
    """Swap one asset for another, under a volatility that changes with time."""
    loadings, wave = 0.3 * dice.matrix(2, 3), dice.number(3, 8)
    variance = (loadings[0] - loadings[1]).square().sum()

    def exact(t: Tensor, x: Tensor) -> Tensor:
        clock = 1 - t + 0.8 * ((wave * t).cos() - math.cos(wave)) / wave
        return _black(x[:, 0], x[:, 1], variance * clock)

    return Formula(
        dice.vector(2, 90, 110),
        1.0,
        3,
        diffuse=lambda t, x, dw: (1 + 0.8 * (wave * t).sin()).sqrt()[:, None] * x * (dw @ loadings.T),
        terminal=lambda x: (x[:, 0] - x[:, 1]).relu(),
        exact=exact,
    )


def digital(dice: Dice) -> Formula:
    sigma, direction = dice.ridge(8, 1.0)
    x0, trend = dice.vector(8), 0.3 * dice.vector(8)
    barrier = (x0 + trend) @ direction + dice.number(-0.6, 0.3)
    return Formula(
        x0,
        1.0,
        drift=lambda t, x: trend.expand_as(x),
        diffuse=_constant(sigma),
        driver=lambda t, x, y, z: -0.05 * y,
        terminal=lambda x: x @ direction > barrier,
        exact=lambda t, x: (
            (0.05 * (t - 1)).exp() * ndtr((x @ direction + trend @ direction * (1 - t) - barrier) / (1 - t).sqrt())
        ),
    )


def entropic_kink(dice: Dice) -> Formula:
    """A quadratic driver on a kinked payoff."""
    (sigma, direction), lam = dice.ridge(20, 1.0), dice.number(0.5, 2)

    def exact(t: Tensor, x: Tensor) -> Tensor:
        level, spread = x @ direction, (1 - t).sqrt()
        gain = (lam**2 * spread**2 / 2 - lam * level).exp() * ndtr(level / spread - lam * spread)
        return -(ndtr(-level / spread) + gain).log() / lam

    return Formula(
        direction / direction.square().sum() * dice.number(0, 1),
        1.0,
        diffuse=_constant(sigma),
        driver=_quadratic(lam),
        terminal=lambda x: (x @ direction).relu(),
        exact=exact,
    )


def ambiguity(dice: Dice) -> Formula:
    """The driver k |z|, the best case over drifts of size k, has a kink at z = 0."""
    (sigma, direction), size = dice.ridge(15, 1.0), dice.number(0.2, 0.8)
    return Formula(
        0.3 * dice.vector(15),
        1.0,
        diffuse=_constant(sigma),
        driver=lambda t, x, y, z: size * z.norm(dim=1),
        terminal=lambda x: ndtr(2 * x @ direction),
        exact=lambda t, x: ndtr((x @ direction + size * (1 - t)) / (1.25 - t).sqrt()),
    )


def travelling_front(dice: Dice) -> Formula:
    """Fisher's equation over T = 5, on the front that Ablowitz and Zeppetella solved."""
    sigma, direction = dice.ridge(10, math.sqrt(2))

    def exact(t: Tensor, x: Tensor) -> Tensor:
        return (5 * (5 - t) / 6 - x @ direction / math.sqrt(6)).sigmoid().square()

    return Formula(
        direction / direction.square().sum() * dice.number(4, 7),
        5.0,
        diffuse=_constant(sigma),
        driver=lambda t, x, y, z: y * (1 - y),
        terminal=lambda x: exact(torch.full_like(x[:, 0], 5), x),
        exact=exact,
    )


def _waves(dice: Dice, dim: int, speeds: list[float], coupling: Function) -> Formula:
    """A sum of travelling waves, made the solution of this nonlinearity by a source term."""
    sigma = dice.definite(dim, 0.5, 1.5)
    directions = dice.matrix(len(speeds), dim)
    directions *= (torch.tensor(speeds) / (directions @ sigma).norm(dim=1))[:, None]
    height, pace = dice.vector(len(speeds), 0.3, 0.6), dice.vector(len(speeds), -2, 2)
    noise_directions, square_speeds = directions @ sigma, torch.tensor(speeds) ** 2

    def exact(t: Tensor, x: Tensor) -> Tensor:
        return 2 + (x @ directions.T + t[:, None] * pace).sin() @ height

    def driver(t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        phase = x @ directions.T + t[:, None] * pace
        sine, cosine = height * phase.sin(), height * phase.cos()
        source = sine @ square_speeds / 2 - cosine @ pace
        return source + coupling(y, z) - coupling(2 + sine.sum(1), cosine @ noise_directions)

    return Formula(
        dice.vector(dim),
        1.0,
        diffuse=_constant(sigma),
        driver=driver,
        terminal=lambda x: exact(torch.ones_like(x[:, 0]), x),
        exact=exact,
    )


def coupled(dice: Dice) -> Formula:
    """A driver that is nonlinear in y and z at once."""
    push = dice.matrix(1, 30)[0]
    return _waves(dice, 30, [0.7, 1.0, 1.3], lambda y, z: y.sin() * (z @ push) + (1 + y * y + z.square().sum(1)).sqrt())


def oscillating(dice: Dice) -> Formula:
    return _waves(dice, 10, [dice.number(2.5, 4)], lambda y, z: y.cos() - 0.1 * z.square().sum(1))


def curved_noise(dice: Dice) -> Formula:
    """x is the sinh of a correlated Brownian motion, so sigma and the drift are nonlinear in x."""
    sigma, cost, lam = dice.definite(6, 0.3, 0.8), dice.definite(6, 0.3, 1.5), dice.number(0.5, 1.5)
    covariance = sigma @ sigma.T
    return Formula(
        dice.vector(6),
        1.0,
        drift=lambda t, x: x * covariance.diag() / 2,
        diffuse=lambda t, x, dw: (1 + x * x).sqrt() * (dw @ sigma.T),
        driver=_quadratic(lam),
        terminal=lambda x: (x.asinh() @ cost * x.asinh()).sum(1),
        exact=lambda t, x: _gaussian_cost(x.asinh(), (1 - t)[:, None, None] * covariance, cost, lam),
    )


FAMILIES: dict[str, Callable[[Dice], Formula]] = {
    family.__name__: family
    for family in (
        dense_control,
        reverting_control,
        two_wells,
        gaussian_bond,
        square_root_bond,
        asian,
        seasonal_exchange,
        digital,
        entropic_kink,
        ambiguity,
        travelling_front,
        coupled,
        oscillating,
        curved_noise,
    )
}


def draw(name: str, seed: int) -> Formula:
    return FAMILIES[name](Dice(seed, name))
