"""The network's own error at chosen points, measured with no reference.

From each point, pairs of paths start a little to either side and share their noise. The mean of their Newton
corrections is the error of the value, and their difference gives the error of its slope.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from bsde_rl.core.noise import Noise
from bsde_rl.core.paths import increments, rows_in_cache, time_grid
from bsde_rl.core.problem import Problem
from bsde_rl.core.region import Box
from bsde_rl.estimation.newton import Walker, walk
from bsde_rl.models.actor_critic import Agent
from bsde_rl.models.building import main_directions

_NUDGE = 0.15  # of the typical move over the time that is left
_POINTS = 64
_MOST_RANK = 4


def _nudged(
    agent: Agent, t: Tensor, x: Tensor, move: Tensor, steps: int, noise: Noise, extrapolate: bool = False
) -> tuple[Tensor, Tensor]:
    """Estimates of u - V at each point and of its slope along each of its moves, both (points, moves)."""
    problem = agent.problem
    at_once = max(1, rows_in_cache(problem) // (2 * move.shape[1]))
    corrections = []
    size = problem.column(_NUDGE * (1 - t / problem.horizon).sqrt())
    starts = x[:, None] + size * torch.cat([move, -move], 1)
    for times, start in zip(t.split(at_once), starts.split(at_once), strict=True):
        fine, *coarse = walk(agent, time_grid(problem, steps, times), start, noise, extrapolate, copies=2)
        corrections.append(problem.extrapolate(fine.correction, coarse[0].correction) if coarse else fine.correction)
    up, down = torch.cat(corrections).to(problem.dtype).chunk(2, 1)
    return (up + down) / 2, (up - down) / (2 * size[..., 0])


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
    return stop, walker.x, walker.log_discount[:, 0].exp() * 2 * left * (1 - fraction)


def _curved_directions(problem: Problem, t: Tensor, x: Tensor, y: Tensor, z: Tensor, noise: Noise) -> Tensor | None:
    """A few orthonormal directions of z outside which the driver is linear, or None if there are many.

    Errors in other directions leave no remainder, and measuring them would only add noise.
    """
    rows = 4 * _MOST_RANK
    size = noise.uniform(len(t), rows, 1, dtype=z.dtype) * 2
    moved_y = y + size[..., 0] * (y.roll(1, 0) - y)
    moved_z = z + size * z.norm(dim=-1).mean() * noise.normal(len(t), rows, problem.noise_dim, dtype=z.dtype)
    change = problem.linearise(t, x.repeat(1, rows, 1), moved_y, moved_z)[2] - problem.linearise(t, x, y, z)[2]
    change = normalize(change.flatten(0, 1).double(), dim=1, eps=1e-300)
    basis, shares = main_directions(change, min(_MOST_RANK, problem.noise_dim), noise)
    if change.any() and shares.sum() < 0.9999:
        return None
    return basis[shares >= 1e-6 * shares.max()].to(z.dtype)


@torch.no_grad()
def remainder_sample(agent: Agent, t: float, x: Tensor, steps: int, noise: Noise) -> tuple[Tensor, float]:
    """Numbers whose mean is the second-order term that the Newton step leaves, and the work that they took.

    That term is the integral of e' f'' e / 2 along paths, for the network's error e in (y, z). One estimate of e
    moves the driver's gradient. An independent one, taken along that very move, multiplies it, so that noise
    neither biases the product nor grows with the dimension.
    """
    problem = agent.problem
    t_visited, points, weights = _visit(agent, t, x, steps, noise)
    reading, z = agent(t_visited, points)
    reach, y, work = problem.horizon**0.5, reading.value, agent.work(_POINTS, steps)

    def errors_along(direction: Tensor) -> tuple[Tensor, Tensor]:
        """Of y, and of z along these directions of the noise."""
        move = problem.grouped("diffuse", t_visited, points.repeat(1, direction.shape[1], 1), direction)
        value_error, slope = _nudged(agent, t_visited, points[:, 0], move * reach, steps, noise)
        return value_error.mean(1, keepdim=True), slope[..., None] / reach

    def gradient_change(y_error: Tensor, z_error: Tensor) -> tuple[Tensor, Tensor]:
        """f'' e as a central difference, which also sees a kink."""
        up, down = (problem.linearise(t_visited, points, y + side * y_error, z + side * z_error) for side in (1, -1))
        return (up[1] - down[1]) / 2, (up[2] - down[2]) / 2

    basis = _curved_directions(problem, t_visited, points, y, z, noise)
    pairs = 16 if basis is not None and problem.noise_dim > 1 and len(basis) == 1 else 6
    rank = problem.noise_dim if basis is None else len(basis)
    direction = normalize(noise.normal(_POINTS, pairs, rank, dtype=problem.dtype), dim=-1) * rank**0.5
    direction = direction if basis is None else direction @ basis
    value_error, slope = errors_along(direction)
    rate, tilt = gradient_change(value_error, (slope * direction).mean(1, keepdim=True))
    each_pass = agent.work(2 * pairs * _POINTS, steps)
    if not (rate.any() or tilt.any()):  # the driver is linear
        return torch.zeros_like(weights), work + each_pass
    length = tilt.norm(dim=-1, keepdim=True)
    value_error, slope = errors_along((tilt / length).nan_to_num().repeat(1, pairs, 1))
    curvature = rate * value_error + (length * slope).mean(1)
    return weights * curvature[:, 0] / 2, work + 2 * each_pass


def _gradient_errors(agent: Agent, t: Tensor, x: Tensor, pairs: int, steps: int, noise: Noise) -> tuple[Tensor, Tensor]:
    """Two independent estimates of u - V, (points, 2), and of its gradient, (points, 2, d)."""
    spread, values, gradients = agent.network.spread, [], []
    at_once = max(1, rows_in_cache(agent.problem) // (4 * pairs))
    for times, points in zip(t.split(at_once), x.split(at_once), strict=True):
        direction = noise.normal(len(points), 2 * pairs, len(spread), dtype=spread.dtype)
        value, slope = _nudged(agent, times, points, direction * spread, steps, noise, extrapolate=True)
        values.append(value.unflatten(1, (2, pairs)).mean(2))
        gradients.append((slope[..., None] * direction).unflatten(1, (2, pairs)).mean(2) / spread)
    return torch.cat(values).double(), torch.cat(gradients).double()


@torch.no_grad()
def corrected_gradient(
    agent: Agent, t: float, x: Tensor, steps: int, paths: int, noise: Noise
) -> tuple[Tensor, Tensor]:
    """The gradient at one point after a Newton step, and the standard error of each coordinate."""
    problem, spread = agent.problem, agent.network.spread
    times = time_grid(problem, steps, torch.full((1,), t, dtype=torch.float64, device=x.device))
    gradient, size = agent(times[0], x[None, None])[0].gradient[0, 0], _NUDGE / 3 * (1 - t / problem.horizon) ** 0.5
    pairs, errors = min(paths // 32, rows_in_cache(problem)) // 2, []
    for _ in range(math.ceil(paths / (2 * pairs))):
        direction = noise.normal(1, pairs, problem.dim, dtype=problem.dtype)
        move = size * spread * direction
        fine, coarse = walk(agent, times, x + torch.cat([move, -move], 1), noise, coupled=True, copies=2)
        # Difference u itself, not u - V: the network may have a small kink at this very point.
        up, down = (fine.critic + problem.extrapolate(fine.correction, coarse.correction)).chunk(2, 1)
        errors.append((((up - down) / 2 - move @ gradient)[..., None] * direction)[0].mean(0) / (size * spread))
    batches = torch.stack(errors)
    return gradient + batches.mean(0), batches.std(0) / len(batches) ** 0.5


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
    problem, points, pairs = agent.problem, 256, 24
    t = problem.horizon * 0.99 * noise.uniform(points) * (torch.arange(points, device=problem.device) % 2)
    x = region.place(2 * noise.uniform(points, problem.dim) - 1).to(problem.dtype)
    value_error, gradient_error = _gradient_errors(agent, t, x, pairs, 2 * steps, noise)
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
    return accuracy, 1.5 * agent.work(4 * pairs * points, 3 * steps)
