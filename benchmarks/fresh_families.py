"""Random equations of kinds that no tuning has seen. A family that prompts a change moves out, and a new one in."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.special import gammainc, ndtr

from benchmarks.families import Dice
from benchmarks.formula import Formula
from benchmarks.rough_cases import black_scholes

_NODES = 200_001  # of a quadrature


def _line(low: float, high: float) -> Tensor:
    return torch.linspace(low, high, _NODES, dtype=torch.float64)


def _axes(dice: Dice, dim: int) -> Tensor:
    return torch.linalg.qr(dice.matrix(dim, dim)).Q


def _noncentral_chi_square(level: float, freedom: float, centre: float) -> float:
    count = torch.arange(20_000, dtype=torch.float64)
    poisson = (count * math.log(centre / 2) - centre / 2 - (count + 1).lgamma()).exp()
    return float(poisson @ gammainc(freedom / 2 + count, torch.full_like(count, level / 2)))


def elastic_call(dice: Dice) -> Formula:
    """Constant elasticity of variance: sigma is a power of the price, which stays at zero once there."""
    power, volatility, horizon = dice.number(0.4, 0.85), dice.number(0.2, 0.5), dice.number(0.5, 3)
    strike, freedom = dice.number(80, 115), 1 / (1 - power)
    start = freedom**2 / (volatility**2 * horizon)
    end = start * (strike / 100) ** (2 / freedom)
    return Formula(
        [100.0],
        horizon,
        answer=100 * (1 - _noncentral_chi_square(end, freedom + 2, start))
        - strike * _noncentral_chi_square(start, freedom, end),
        diffuse=lambda t, x, dw: 100 * volatility * (x.clamp(min=0) / 100) ** power * dw,
        terminal=lambda x: (x[:, 0] - strike).relu(),
    )


def runner_up(dice: Dice) -> Formula:
    """The second largest of a few prices, each with its own start and volatility."""
    dim = round(dice.number(3, 10))
    spots, volatilities, levels = dice.vector(dim, 90, 110), dice.vector(dim, 0.1, 0.3), _line(1e-6, 600)
    below = ndtr((levels[:, None] / spots).log() / volatilities + volatilities / 2).clamp(min=1e-30)
    at_most_one_above = below.prod(1) * (1 + (1 / below - 1).sum(1))
    return Formula(
        spots,
        1.0,
        answer=float(torch.trapezoid(1 - at_most_one_above, levels)),
        diffuse=lambda t, x, dw: volatilities * x * dw,
        terminal=lambda x: x.topk(2).values[:, 1],
    )


def dry_friction(dice: Dice) -> Formula:
    """A drift of constant size towards a plane, across which it jumps."""
    dim, pull, horizon, wave = round(dice.number(1, 6)), dice.number(0.5, 2), dice.number(0.5, 2), dice.number(0.5, 1.5)
    normal, distance = _axes(dice, dim)[0], _line(0, 12)
    free = (-((distance + pull * horizon) ** 2) / (2 * horizon)).exp() / math.sqrt(2 * math.pi * horizon)
    density = free + pull * (-2 * pull * distance).exp() * ndtr((pull * horizon - distance) / math.sqrt(horizon))
    return Formula(
        [0.0] * dim,
        horizon,
        answer=2 + 2 * float(torch.trapezoid(density * (wave * distance).cos(), distance)),
        drift=lambda t, x: -pull * (x @ normal).sign()[:, None] * normal,
        terminal=lambda x: 2 + (wave * x @ normal).cos(),
    )


def hybrid_call(dice: Dice) -> Formula:
    """A long call under a Gaussian short rate that is correlated with the price."""
    horizon, volatility, correlation = dice.number(2, 8), dice.number(0.12, 0.3), dice.number(-0.6, 0.6)
    speed, level, start, noise = (dice.number(*span) for span in ((0.1, 0.8), (0.02, 0.05), (0, 0.05), (0.01, 0.025)))
    left = _line(0, horizon)
    duration = -(-speed * left).expm1() / speed
    of_rate, cross = (float(torch.trapezoid((noise * duration) ** power, left)) for power in (2, 1))
    interest = level * horizon + (start - level) * float(duration[-1]) - of_rate / 2
    variance = volatility**2 * horizon + 2 * correlation * volatility * cross + of_rate

    def diffuse(t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        of_the_rate = correlation * dw[:, 0] + math.sqrt(1 - correlation**2) * dw[:, 1]
        return torch.stack([volatility * x[:, 0] * dw[:, 0], noise * of_the_rate], 1)

    return Formula(
        [100.0, start],
        horizon,
        answer=black_scholes(100, interest, variance),
        drift=lambda t, x: torch.stack([x[:, 1] * x[:, 0], speed * (level - x[:, 1])], 1),
        diffuse=diffuse,
        driver=lambda t, x, y, z: -x[:, 1] * y,
        terminal=lambda x: (x[:, 0] - 100).relu(),
    )


def harmonic_killing(dice: Dice) -> Formula:
    """Survival in a quadratic potential, by the formula of Cameron and Martin."""
    dim = round(dice.number(5, 40))
    axes, stiffness = _axes(dice, dim), dice.vector(dim, 0.5, 3) / dim**0.5

    def exact(t: Tensor, x: Tensor) -> Tensor:
        angle = stiffness * (1 - t[:, None])
        return (-(angle.cosh().log() + stiffness * angle.tanh() * (x @ axes).square()).sum(1) / 2).exp()

    return Formula(
        dice.vector(dim),
        1.0,
        driver=lambda t, x, y, z: -(stiffness * (x @ axes)).square().sum(1) / 2 * y,
        terminal=lambda x: torch.ones_like(x[:, 0]),
        exact=exact,
    )


def gompertz(dice: Dice) -> Formula:
    """The reaction -k y ln y, under which a Gaussian bump stays Gaussian."""
    dim, rate = round(dice.number(4, 30)), dice.number(0.5, 2)
    width, centre = dice.vector(dim, 1, 4) / dim, dice.vector(dim, -0.5, 0.5)

    def exact(t: Tensor, x: Tensor) -> Tensor:
        """ln u = a - sum of b (x - centre)^2 / 2, with b' = -b^2 - k b and a' = -sum of b / 2 - k a, backwards."""
        decay = (-rate * (1 - t[:, None])).exp()
        stretch = 1 + width * (1 - decay) / rate
        level = -rate * width * decay / (2 * (rate + width)) * (stretch.log() / rate + 1 - t[:, None])
        return (level - width * decay / stretch * (x - centre).square() / 2).sum(1).exp()

    return Formula(
        dice.vector(dim),
        1.0,
        driver=lambda t, x, y, z: -rate * y * y.clamp(min=1e-9).log(),
        terminal=lambda x: exact(torch.ones_like(x[:, 0]), x),
        exact=exact,
    )


def saddle_game(dice: Dice) -> Formula:
    """One player lowers the cost through some noises while another raises it through the rest."""
    dim = round(dice.number(4, 24))
    axes, cost = _axes(dice, dim), dice.vector(dim, 0.3, 1)
    strength = torch.where(torch.arange(dim) % 2 == 0, dice.vector(dim, 0.3, 1.5), -dice.vector(dim, 0.1, 0.5))

    def exact(t: Tensor, x: Tensor) -> Tensor:
        stretch = 1 + strength * cost * (1 - t[:, None])
        return (cost / stretch * (x @ axes).square() + stretch.log() / strength).sum(1) / 2

    return Formula(
        dice.vector(dim),
        1.0,
        diffuse=lambda t, x, dw: dw @ axes.T,
        driver=lambda t, x, y, z: -(strength * z.square()).sum(1) / 2,
        terminal=lambda x: (cost * (x @ axes).square()).sum(1) / 2,
        exact=exact,
    )


def oscillators(dice: Dice) -> Formula:
    """Coupled springs, lightly damped, with noise in their speeds alone. g is a bump in their places."""
    count, horizon, damping = round(dice.number(1, 6)), dice.number(2, 5), dice.number(0.2, 0.8)
    springs, one, x0 = dice.definite(count, 1, 6), torch.eye(count, dtype=torch.float64), dice.vector(2 * count)
    motion = torch.cat([torch.cat([0 * one, one], 1), torch.cat([-springs, -damping * one], 1)])
    noise = torch.block_diag(0 * one, one)
    generator = torch.cat([torch.cat([-motion, noise], 1), torch.cat([0 * motion, motion.T], 1)])
    blocks = torch.linalg.matrix_exp(horizon * generator)
    flow = blocks[2 * count :, 2 * count :].T
    mean, stretch = (flow @ x0)[:count], one + (flow @ blocks[: 2 * count, 2 * count :])[:count, :count]
    return Formula(
        x0,
        horizon,
        count,
        answer=float((-(mean @ torch.linalg.solve(stretch, mean) + stretch.logdet()) / 2).exp()),
        drift=lambda t, x: x @ motion.T,
        diffuse=lambda t, x, dw: torch.cat([torch.zeros_like(dw), dw], 1),
        terminal=lambda x: (-x[:, :count].square().sum(1) / 2).exp(),
    )


def sphere(dice: Dice) -> Formula:
    """Brownian motion on a sphere: sigma is a projection that turns with x. g is a sum of two harmonics."""
    dim = round(dice.number(3, 20))
    horizon, first, second = dice.number(1, 4) / dim, dice.vector(dim), dice.definite(dim, -1, 1)
    second -= second.trace() / dim * torch.eye(dim)
    start = _axes(dice, dim)[0]
    decays = math.exp(-(dim - 1) * horizon / 2), math.exp(-dim * horizon)
    return Formula(
        start,
        horizon,
        answer=float(3 + decays[0] * first @ start + decays[1] * start @ second @ start),
        drift=lambda t, x: -(dim - 1) / 2 * x / x.square().sum(1, keepdim=True),
        diffuse=lambda t, x, dw: dw - x * ((x * dw).sum(1) / x.square().sum(1))[:, None],
        terminal=lambda x: 3 + x @ first + (x @ second * x).sum(1),
    )


def gene_frequencies(dice: Dice) -> Formula:
    """Wright-Fisher diffusions in [0, 1], with roots at both ends. g is the mean chance that two draws differ."""
    dim, horizon = round(dice.number(2, 10)), dice.number(0.3, 1.2)
    start, level, speed = dice.vector(dim, 0.2, 0.8), dice.vector(dim, 0.2, 0.8), dice.vector(dim, 0.3, 2)
    mean, fading, feed = level + (start - level) * (-speed * horizon).exp(), 2 * speed + 1, 2 * speed * level + 1
    settled, passing = feed * level / fading, feed * (start - level) / (speed + 1)
    square = settled + passing * (-speed * horizon).exp() + (start**2 - settled - passing) * (-fading * horizon).exp()
    return Formula(
        start,
        horizon,
        answer=float(2 * (mean - square).mean()),
        drift=lambda t, x: speed * (level - x),
        diffuse=lambda t, x, dw: (x * (1 - x)).clamp(min=0).sqrt() * dw,
        terminal=lambda x: 2 * (x * (1 - x)).mean(1),
    )


def pinned(dice: Dice) -> Formula:
    """A bridge to a date just after T, so that the drift is nearly singular at T, with a running cost."""
    dim, date = round(dice.number(2, 20)), 1 + dice.number(0.01, 0.1)
    start, times = dice.vector(dim), _line(0, 1)
    left = 1 - times / date
    square = start.square().mean() * left**2 + times * left
    return Formula(
        start,
        1.0,
        answer=float(torch.trapezoid(square, times) + 5 * square[-1]),
        drift=lambda t, x: -x / (date - t[:, None]),
        driver=lambda t, x, y, z: x.square().mean(1),
        terminal=lambda x: 5 * x.square().mean(1),
    )


def credit_forward(dice: Dice) -> Formula:
    """A capped forward that either side may default on, so that the discount rate depends on the sign of its value."""
    (sigma, direction), horizon = dice.ridge(round(dice.number(2, 30)), 1.0), dice.number(1, 3)
    theirs, ours, margin = dice.number(0.1, 0.4), dice.number(0, 0.08), dice.number(0.6, 1.2)

    # The answer is by explicit finite differences along the direction, which are good to 1e-5 at this spacing.
    spacing = 0.02
    steps, u = round(3 * horizon / spacing**2), np.tanh(np.arange(-500, 501) * spacing + margin)
    for _ in range(steps):
        u[1:-1] += horizon / steps / 2 * np.diff(u, 2) / spacing**2
        u *= np.where(u > 0, math.exp(-theirs * horizon / steps), math.exp(-ours * horizon / steps))
    return Formula(
        torch.zeros_like(direction),
        horizon,
        answer=u[500],
        diffuse=lambda t, x, dw: dw @ sigma.T,
        driver=lambda t, x, y, z: -theirs * y.relu() + ours * (-y).relu(),
        terminal=lambda x: (x @ direction + margin).tanh(),
    )


FRESH_FAMILIES: dict[str, Callable[[Dice], Formula]] = {
    family.__name__: family
    for family in (
        elastic_call,
        runner_up,
        dry_friction,
        hybrid_call,
        harmonic_killing,
        gompertz,
        saddle_game,
        oscillators,
        sphere,
        gene_frequencies,
        pinned,
        credit_forward,
    )
}
