"""The network's own error at chosen points, measured with no reference.

From each point, pairs of paths start a little to either side and share their noise. The mean of their Newton
corrections is the error of the value, and their difference gives the error of its slope.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from bsde_rl.core.noise import Noise
from bsde_rl.core.paths import increments, rows_in_cache, time_grid
from bsde_rl.core.region import Box
from bsde_rl.estimation.newton import Walker, walk
from bsde_rl.models.actor_critic import Agent

_NUDGE = 0.05  # of the typical move over the whole horizon
_POINTS = 128
_PAIRS = 4

Move = Callable[[Tensor, Tensor, Tensor], Tensor]  # (t, x, a standard normal direction) to a displacement


def local_errors(
    agent: Agent, t: Tensor, x: Tensor, move: Move, size: int, pairs: int, steps: int, noise: Noise, extrapolate: bool
) -> tuple[Tensor, Tensor]:
    """Two independent estimates of u - V, (points, 2), and of its slope along `move`, (points, 2, size)."""
    problem = agent.problem
    at_once = max(1, rows_in_cache(problem) // (4 * pairs))
    values, slopes = [], []
    for times, points in zip(t.split(at_once), x.split(at_once), strict=True):
        direction = noise.normal(len(points), 2 * pairs, size, dtype=problem.dtype)
        points = points[:, None].repeat(1, 2 * pairs, 1)
        nudge = _NUDGE * move(times, points, direction)
        start = torch.cat([points + nudge, points - nudge], 1)
        fine, *coarse = walk(agent, time_grid(problem, steps, times), start, noise, extrapolate, copies=2)
        correction = 2 * fine.correction - coarse[0].correction if coarse else fine.correction
        up, down = correction.unflatten(1, (2, 2, pairs)).unbind(1)
        values.append((up + down).mean(-1) / 2)
        slopes.append(((up - down)[..., None] * direction.unflatten(1, (2, pairs))).mean(2) / (2 * _NUDGE))
    return torch.cat(values), torch.cat(slopes)


def _visit(agent: Agent, t: float, x: Tensor, steps: int, noise: Noise) -> tuple[Tensor, Tensor, Tensor]:
    """One point from each of some paths under the policy, with weights that integrate over time."""
    problem = agent.problem
    start = torch.full((_POINTS,), t, dtype=torch.float64, device=problem.device)
    fraction = (torch.arange(_POINTS, device=problem.device) + noise.uniform(_POINTS)) / _POINTS * 0.99
    left = problem.horizon - t
    # Each path stops at its own time. The square puts more of them near T, where kinks make the errors large.
    stop = problem.horizon - left * (1 - fraction).square()
    times = t + (time_grid(problem, steps, start) - t) * (stop - t) / left
    walker = Walker(agent, times, x.repeat(_POINTS, 1, 1))
    for dt in walker.dt:
        walker.advance(increments(problem, dt, 1, noise))
    return stop, walker.x[:, 0], walker.log_discount[:, 0].exp() * 2 * left * (1 - fraction)


@torch.no_grad()
def remainder_sample(agent: Agent, t: float, x: Tensor, steps: int, noise: Noise) -> tuple[Tensor, float]:
    """Numbers whose mean is the second-order term that the Newton step leaves, and the work that they took.

    That term is the integral of e' f'' e / 2 along paths, for the network's error e in (y, z). One estimate of e
    moves the driver's gradient and an independent one multiplies the move, so their noise does not bias it.
    """
    problem = agent.problem
    times, points, weights = _visit(agent, t, x, steps, noise)
    reach = problem.horizon**0.5

    def move(t: Tensor, x: Tensor, direction: Tensor) -> Tensor:
        return problem.grouped("diffuse", t, x, direction) * reach

    value_error, slope = local_errors(agent, times, points, move, problem.noise_dim, _PAIRS, 2 * steps, noise, False)
    value_error, z_error = value_error.to(problem.dtype), (slope / reach).to(problem.dtype)
    points = points[:, None].repeat(1, 2, 1)
    reading, z = agent(times, points)
    _, rate, tilt = problem.linearise(times, points, reading.value, z)
    _, moved_rate, moved_tilt = problem.linearise(times, points, reading.value + value_error, z + z_error)
    curvature = (moved_rate - rate) * value_error.flip(1) + ((moved_tilt - tilt) * z_error.flip(1)).sum(-1)
    work = agent.work(_POINTS, steps) + agent.work(4 * _PAIRS * _POINTS, 2 * steps)
    return weights * curvature.mean(1) / 2, work


def _gradient_errors(agent: Agent, t: Tensor, x: Tensor, pairs: int, steps: int, noise: Noise) -> tuple[Tensor, Tensor]:
    spread = agent.network.spread
    values, slopes = local_errors(agent, t, x, lambda t, x, way: way * spread, len(spread), pairs, steps, noise, True)
    return values, slopes / spread


@torch.no_grad()
def corrected_gradient(
    agent: Agent, t: float, x: Tensor, steps: int, paths: int, noise: Noise
) -> tuple[Tensor, Tensor]:
    """The gradient at one point after a Newton step, and the standard error of each coordinate."""
    repeats = 32
    times = torch.full((repeats,), t, dtype=torch.float64, device=x.device)
    errors = _gradient_errors(agent, times, x.expand(repeats, -1), paths // (4 * repeats), steps, noise)[1].flatten(
        0, 1
    )
    return agent(times[:1], x[None, None])[0].gradient[0, 0] + errors.mean(0), errors.std(0) / len(errors) ** 0.5


@dataclass(frozen=True)
class RegionAccuracy:
    """Relative L2 errors of the network over the region, from spot checks."""

    value: float
    value_to_spread: float  # the same error, relative to how much u varies over the region at t = 0
    gradient: float
    points: int


@torch.no_grad()
def spot_check(agent: Agent, region: Box, steps: int, noise: Noise) -> tuple[RegionAccuracy, float]:
    """Check uniform points of the box, half of them at t = 0. Returns the work too."""
    problem, points, pairs = agent.problem, 2 * _POINTS, 4 * _PAIRS
    t = problem.horizon * 0.99 * noise.uniform(points) * (torch.arange(points, device=problem.device) % 2)
    x = region.place(2 * noise.uniform(points, problem.dim) - 1).to(problem.dtype)
    value_error, gradient_error = _gradient_errors(agent, t, x, pairs, 2 * math.ceil(steps / 2), noise)
    reading = agent(t, x[:, None])[0]

    def size(products: Tensor) -> float:
        """The root of a mean square, rounded up by its standard error."""
        return math.sqrt(max(products.mean().item(), 0.0) + products.std().item() / len(products) ** 0.5)

    # Where u is flat or zero, a small share of its scale in training stands in.
    floor = 1e-2 * agent.network.value_scale.item()
    value, at_start = reading.value.double(), value_error[::2].prod(1)
    slope = max(reading.gradient.square().sum(-1).mean().sqrt().item(), floor / agent.network.spread.max().item())
    accuracy = RegionAccuracy(
        max(size(value_error.prod(1)), size(at_start)) / max(value.square().mean().sqrt().item(), floor),
        size(at_start) / max(value[::2].std().item(), floor),
        size(gradient_error.prod(1).sum(-1)) / slope,
        points,
    )
    return accuracy, agent.work(4 * pairs * points, round(1.5 * steps))
