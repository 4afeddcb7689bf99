"""Random problems with events. Each is one-dimensional in disguise, or made around a chosen solution."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.special import ndtr

from benchmarks.families import Dice
from benchmarks.formula import Formula
from benchmarks.lattice import Array, Levy, between_barriers, brownian
from bsde_rl import Absorb, Exercise, Jumps, Payment, Reflect, Update


def _count(dice: Dice, low: int, high: int) -> int:
    return int(math.exp(dice.number(math.log(low), math.log(high + 1))))


def _dates(dice: Dice, count: int, horizon: float) -> list[float]:
    """Uneven ones. Half of the time the last is the horizon."""
    ends = dice.vector(count + 1, 0.4, 1.6).cumsum(0)
    return (horizon * (ends[:-1] / ends[-2 if dice.number(0, 1) < 0.5 else -1])).tolist()


class _Index:
    """A weighted geometric mean of unequal, correlated assets, which starts at 100."""

    def __init__(self, dice: Dice, most: int = 20) -> None:
        dim, self.horizon, self.rate = _count(dice, 1, most), dice.number(0.4, 2.5), dice.number(0.01, 0.08)
        self.spots, weights = dice.vector(dim, 30, 200), dice.vector(dim, 0.5, 1.5)
        loadings = torch.cat([dice.matrix(dim, dim), dice.vector(dim, 0.5, 1.5)[:, None]], 1)
        self.loadings = loadings / loadings.norm(dim=1, keepdim=True) * dice.vector(dim, 0.15, 0.45)[:, None]
        self.weights, self.growth = weights / weights.sum(), self.rate - dice.vector(dim, 0, 0.06)
        self.speed = (self.weights @ self.loadings).norm().item()
        self.drift = (self.weights @ (self.growth - self.loadings.square().sum(1) / 2)).item()

    def __call__(self, x: Tensor) -> Tensor:
        return 100 * ((x[:, : len(self.spots)] / self.spots).log() @ self.weights).exp()

    def line(self) -> tuple[Levy, Array]:
        line = brownian(self.drift, self.speed, self.rate, self.horizon)
        return line, 100 * np.exp(line.x)

    def equation(self, terminal: Callable[[Tensor], Tensor], events: list[Any], answer: float) -> Formula:
        return Formula(
            self.spots,
            self.horizon,
            self.loadings.shape[1],
            answer=answer,
            events=events,
            drift=lambda t, x: self.growth * x,
            diffuse=lambda t, x, dw: x * (dw @ self.loadings.T),
            driver=lambda t, x, y, z: -self.rate * y,
            terminal=terminal,
        )


def _option(dice: Dice) -> Callable[[Any], Any]:
    side, strike = (-1 if dice.number(0, 1) < 0.6 else 1), dice.number(95, 108)
    return lambda level: (side * (level - strike)).clip(0)


def bermudan(dice: Dice) -> Formula:
    index, payoff = _Index(dice), _option(dice)
    (line, level), dates = index.line(), _dates(dice, _count(dice, 2, 20), index.horizon)
    answer = line.value(payoff(level), index.horizon, dates, lambda t, u: np.maximum(u, payoff(level)))
    return index.equation(lambda x: payoff(index(x)), [Exercise(lambda t, x: payoff(index(x)), dates)], answer)


def american(dice: Dice) -> Formula:
    index, payoff = _Index(dice, 10), _option(dice)
    line, level = index.line()
    answer = line.american(payoff(level), index.horizon)
    return index.equation(lambda x: payoff(index(x)), [Exercise(lambda t, x: payoff(index(x)))], answer)


def range_coupons(dice: Dice) -> Formula:
    index, low, high, coupon = _Index(dice), dice.number(75, 95), dice.number(105, 140), dice.number(1, 6)
    (line, level), dates = index.line(), _dates(dice, _count(dice, 2, 24), index.horizon)
    share = line.above(math.log(low / 100)) - line.above(math.log(high / 100))
    answer = line.value(level.clip(max=60) / 2, index.horizon, dates, lambda t, u: u + coupon * (1 + t) * share)
    paid = Payment(lambda t, x: coupon * (1 + t) * ((index(x) > low) & (index(x) < high)), dates)
    return index.equation(lambda x: index(x).clamp(max=60) / 2, [paid], answer)


def fixings(dice: Dice) -> Formula:
    """A call on the geometric mean of a few fixings, whose logarithms add up in a second coordinate."""
    horizon, rate, volatility, strike = (dice.number(*ends) for ends in ((0.5, 2), (0, 0.08), (0.15, 0.5), (85, 105)))
    dates = torch.tensor(_dates(dice, _count(dice, 2, 16), horizon), dtype=torch.float64)
    mean, spread = (
        (rate - volatility**2 / 2) * dates.mean(),
        volatility * torch.minimum(dates[:, None], dates).mean().sqrt(),
    )
    above = (mean - math.log(strike / 100)) / spread
    price = 100 * (mean + spread**2 / 2).exp() * ndtr(above + spread) - strike * ndtr(above)
    moves = torch.tensor([1.0, 0.0])
    fix = Update(lambda t, x: x + (1 - moves) * (x[:, :1] / 100).log() / len(dates), dates)
    return Formula(
        [100, 0],
        horizon,
        1,
        answer=math.exp(-rate * horizon) * price.item(),
        events=[fix],
        drift=lambda t, x: rate * x * moves,
        diffuse=lambda t, x, dw: volatility * x * moves * dw,
        driver=lambda t, x, y, z: -rate * y,
        terminal=lambda x: (100 * x[:, 1].exp() - strike).relu(),
    )


def called_notes(dice: Dice) -> Formula:
    """Two barriers on dates: one that steps down and pays par, and one that pays a recovery."""
    index, first, fall, floor = _Index(dice), dice.number(100, 120), dice.number(0, 8), dice.number(55, 80)
    (line, level), dates = index.line(), _dates(dice, _count(dice, 2, 16), index.horizon)

    def act(t: float, u: Array) -> Array:
        called, alive = line.above(math.log((first - fall * t) / 100)), line.above(math.log(floor / 100))
        return called * (100 + 8 * t) + (1 - called) * (alive * u + (1 - alive) * level / 2)

    events = [
        Absorb(lambda t, x: first - fall * t - index(x), lambda t, x: 100 + 8 * t, dates),
        Absorb(lambda t, x: index(x) - floor, lambda t, x: index(x) / 2, dates),
    ]
    return index.equation(
        lambda x: index(x).clamp(max=100), events, line.value(level.clip(max=100), index.horizon, dates, act)
    )


def corridor_exit(dice: Dice) -> Formula:
    """A reverting ridge with a varying speed, between two barriers that pay different amounts."""
    dim, horizon, rate, pull, swell = (
        _count(dice, 1, 12),
        *(dice.number(*e) for e in ((0.3, 1.5), (0, 0.3), (0, 1.5), (0, 0.4))),
    )
    (sigma, direction), low, high = dice.ridge(dim, 1.0), -dice.number(0.5, 1.5), dice.number(0.5, 1.5)
    values, wave = (dice.number(0.5, 1), dice.number(1.5, 3)), dice.number(0.5, 2)
    answer = between_barriers(
        lambda s: -pull * s,
        lambda s: 1 + swell * np.sin(s),
        rate,
        horizon,
        (low, high),
        values,
        lambda s: 2 + np.cos(wave * s),
        0.0,
    )
    walls = Absorb(
        lambda t, x: torch.stack([x @ direction - low, (high - x @ direction) * 3], -1),
        lambda t, x: torch.where(x @ direction > 0, values[1], values[0]),
    )
    return Formula(
        torch.zeros(dim),
        horizon,
        answer=answer,
        events=[walls],
        drift=lambda t, x: -pull * x,
        diffuse=lambda t, x, dw: (1 + swell * (x @ direction).sin())[:, None] * (dw @ sigma.T),
        driver=lambda t, x, y, z: -rate * y,
        terminal=lambda x: 2 + (wave * (x @ direction)).cos(),
    )


class _Ellipsoid:
    """With a chosen function 2 + sin(wave . x + phase) on it, and what a diffusion does to that."""

    def __init__(self, dice: Dice, low: int, high: int) -> None:
        dim = _count(dice, low, high)
        self.axes, self.sigma = dice.vector(dim, 0.8, 1.4), dice.definite(dim, 0.6, 1.2) * min(1, (4 / dim) ** 0.5)
        self.wave, self.phase, self.flow = (
            dice.vector(dim) * 2 / dim**0.5,
            dice.number(-1, 1),
            dice.vector(dim) / dim**0.5,
        )
        self.x0 = dice.vector(dim) * 0.6 / dim**0.5
        self.dynamics = {"drift": lambda t, x: self.flow.expand_as(x), "diffuse": lambda t, x, dw: dw @ self.sigma.T}

    def distance(self, t: Tensor, x: Tensor) -> Tensor:
        return 1 - (x / self.axes).square().sum(-1)

    def u(self, x: Tensor) -> Tensor:
        return 2 + (x @ self.wave + self.phase).sin()

    def gradient(self, x: Tensor) -> Tensor:
        return (x @ self.wave + self.phase).cos()[:, None] * self.wave

    def generator(self, x: Tensor) -> Tensor:
        return self.gradient(x) @ self.flow - (self.wave @ self.sigma).square().sum() / 2 * (self.u(x) - 2)


def flux_through_a_shell(dice: Dice) -> Formula:
    """u = (1 + growth t) times the chosen function."""
    shell, horizon, growth = _Ellipsoid(dice, 2, 12), dice.number(0.2, 0.6), dice.number(-0.5, 0.5)

    def flux(t: Tensor, x: Tensor) -> Tensor:
        return (1 + growth * t) * (shell.gradient(x) * torch.nn.functional.normalize(x / shell.axes**2, dim=-1)).sum(-1)

    return Formula(
        shell.x0,
        horizon,
        answer=shell.u(shell.x0[None]).item(),
        events=[Reflect(shell.distance, flux)],
        driver=lambda t, x, y, z: -growth * shell.u(x) - (1 + growth * t) * shell.generator(x),
        terminal=lambda x: (1 + growth * horizon) * shell.u(x),
        **shell.dynamics,
    )


def steady_reaction(dice: Dice) -> Formula:
    """No horizon, a cubic reaction, and the chosen function on the boundary."""
    shell, strength = _Ellipsoid(dice, 3, 30), dice.number(0.02, 0.15)
    return Formula(
        shell.x0,
        math.inf,
        answer=shell.u(shell.x0[None]).item(),
        events=[Absorb(shell.distance, lambda t, x: shell.u(x))],
        driver=lambda t, x, y, z: strength * (shell.u(x) ** 3 - y**3) - shell.generator(x),
        **shell.dynamics,
    )


def crashes(dice: Dice) -> Formula:
    """Rare falls of all assets together, and frequent small jumps of each its own."""
    index, payoff = _Index(dice, 10), _option(dice)
    rare, fall, often, size = (dice.number(*ends) for ends in ((0.02, 0.5), (0.1, 0.5), (0.5, 4), (0.03, 0.12)))
    own = size * index.weights.norm().item()

    def exponent(k: Array) -> Any:
        jumps = rare * (np.exp(-1j * k * fall - (k * fall / 2) ** 2 / 2) - 1) + often * (
            np.exp(-((k * own) ** 2) / 2) - 1
        )
        return 1j * k * index.drift - (index.speed * k) ** 2 / 2 - index.rate + jumps

    line = Levy(exponent, 8.0, 2**16)
    events = [
        Jumps(rare, lambda t, x, mark: x * (fall * (mark / 2 - 1)).expm1(), 1),
        Jumps(often, lambda t, x, mark: x * (size * mark).expm1(), len(index.spots)),
    ]
    answer = line.value(payoff(100 * np.exp(line.x.clip(max=5))), index.horizon, [], lambda t, u: u)
    return index.equation(lambda x: payoff(index(x)), events, answer)


def wary_of_a_cliff(dice: Dice) -> Formula:
    """Payments, a barrier and exercise under f = -lam |z|^2 / 2, for which exp(-lam u) is linear between dates."""
    dim, horizon, lam, coupon, cliff = (
        _count(dice, 1, 12),
        *(dice.number(*e) for e in ((0.5, 1.5), (0.3, 1), (0, 0.1), (1, 2))),
    )
    (sigma, direction), dates, line = (
        dice.ridge(dim, 1.0),
        _dates(dice, _count(dice, 2, 8), horizon),
        brownian(0, 1, 0, horizon),
    )

    def offer(s: Any) -> Any:
        return 2 + s / (1 + s**2) ** 0.5

    def last(s: Any) -> Any:
        return 2 + 1 / (1 + s**2) - 0.5

    def act(t: float, weight: Array) -> Array:
        alive = line.above(-cliff)
        return math.exp(-lam * coupon) * (
            alive * np.minimum(weight, np.exp(-lam * offer(line.x))) + (1 - alive) * math.exp(-lam)
        )

    events = [
        Payment(coupon, dates),
        Absorb(lambda t, x: x @ direction + cliff, 1.0, dates),
        Exercise(lambda t, x: offer(x @ direction), dates),
    ]
    return Formula(
        torch.zeros(dim),
        horizon,
        answer=-math.log(line.value(np.exp(-lam * last(line.x)), horizon, dates, act)) / lam,
        events=events,
        diffuse=lambda t, x, dw: dw @ sigma.T,
        driver=lambda t, x, y, z: -lam / 2 * z.square().sum(-1),
        terminal=lambda x: last(x @ direction),
    )


def wary_holder(dice: Dice) -> Formula:
    """The same driver with a kinked payment, a shift and exercise on each date, so that u stays continuous in x."""
    dim, horizon, lam, coupon = _count(dice, 1, 12), *(dice.number(*e) for e in ((0.5, 1.5), (0.3, 1), (0, 0.15)))
    (sigma, direction), dates, line = (
        dice.ridge(dim, 1.0),
        _dates(dice, _count(dice, 2, 8), horizon),
        brownian(0, 1, 0, horizon),
    )
    cells, slope = round(dice.number(-0.2, 0.2) / line.width), dice.number(0.5, 1.2)

    def offer(s: Any) -> Any:
        return 2.2 + slope * s / (1 + s**2) ** 0.5

    def last(s: Any) -> Any:
        return 1.5 + 1 / (1 + s**2)

    def act(t: float, weight: Array) -> Array:
        return np.exp(-lam * coupon * line.x.clip(0, 1)) * np.minimum(
            np.roll(weight, -cells), np.exp(-lam * offer(line.x))
        )

    events = [
        Payment(lambda t, x: coupon * (x @ direction).clamp(0, 1), dates),
        Exercise(lambda t, x: offer(x @ direction), dates),
        Update(lambda t, x: x + cells * float(line.width) * direction / (direction @ direction), dates),
    ]
    return Formula(
        torch.zeros(dim),
        horizon,
        answer=-math.log(line.value(np.exp(-lam * last(line.x)), horizon, dates, act)) / lam,
        events=events,
        diffuse=lambda t, x, dw: dw @ sigma.T,
        driver=lambda t, x, y, z: -lam / 2 * z.square().sum(-1),
        terminal=lambda x: last(x @ direction),
    )


TUNED_EVENT_FAMILIES: dict[str, Callable[[Dice], Formula]] = {"wary_of_a_cliff": wary_of_a_cliff}
EVENT_FAMILIES: dict[str, Callable[[Dice], Formula]] = {
    family.__name__: family
    for family in (
        bermudan,
        american,
        range_coupons,
        fixings,
        called_notes,
        corridor_exit,
        flux_through_a_shell,
        steady_reaction,
        crashes,
        wary_holder,
    )
}
