"""The critic's own error at chosen points, measured with no reference.

From each point, pairs of paths start a little to either side and share their noise. The mean of their Newton
corrections is the error of the value, and their difference gives the error of its slope.
"""

import math

import torch
from torch import Tensor

from bsde_rl.diagnostics import RegionAccuracy
from bsde_rl.margins import DATED_NUDGE, NUDGE
from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.newton import walk
from bsde_rl.methods.actor_critic.time_basis import time_basis_for
from bsde_rl.noise import Noise
from bsde_rl.paths.domain import pulled_inside, room_for
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import stream
from bsde_rl.paths.rollout import rows_at_once
from bsde_rl.paths.schemes import scheme_for
from bsde_rl.problem.events import Exercise
from bsde_rl.problem.problem import Problem
from bsde_rl.problem.region import Box

LATEST = 0.99  # of the way to T: the last point at which an error is measured
_SHORT_NUDGE = NUDGE / 3  # for differences of u itself, which bends far more than u - V does
_SPOTS, _SPOT_PAIRS = 256, 24
_BATCHES = 32  # at least, for the standard error of a gradient
_FLAT = 1e-2  # of the variation of u in training: it stands in where u is flat or zero over the region


def _reach(problem: Problem, t: Tensor) -> Tensor:
    """The typical move before the next date or the end, over that in the whole horizon."""
    if problem.stationary:
        return torch.full_like(t, (problem.life / problem.span) ** 0.5)
    return (time_basis_for(problem, None).pace(t, t)[1] / problem.horizon).sqrt()


def _nudge(critic: Critic) -> float:
    if not critic.smooth or critic.problem.irregular:
        return _SHORT_NUDGE
    sudden = any(not isinstance(item.event, Exercise) for item in critic.problem.agenda.dated)
    return DATED_NUDGE if sudden else NUDGE


def nudged(
    critic: Critic, t: Tensor, x: Tensor, move: Tensor, steps: int, noise: Noise, extrapolate: bool = False
) -> tuple[Tensor, Tensor]:
    """Estimates of u - V at each point and of its slope along each of its moves, both (points, moves)."""
    problem, corrections = critic.problem, []
    at_once = max(1, rows_at_once(problem) // (2 * move.shape[1]))
    t = torch.zeros_like(t) if problem.stationary else t
    size = problem.column(_nudge(critic) * _reach(problem, t))
    size = size * room_for(problem, t, x[:, None], size * move, -size * move)
    moves = torch.cat([size * move, -size * move], 1)
    for times, point, shift in zip(*(item.split(at_once) for item in (t, x[:, None], moves)), strict=True):
        grid = make_grid(problem, steps // 2, times).refine() if extrapolate else make_grid(problem, steps, times)
        fine, *coarse = walk(
            critic, grid, point + shift, stream(problem, grid, shift.shape[1], noise, copies=2), extrapolate
        )
        correction = (
            scheme_for(problem).extrapolate(fine.correction, coarse[0].correction) if coarse else fine.correction
        )
        if not critic.smooth:  # compare u with V's tangent at the point, since ripples in V vanish from differences
            reading = critic(times, point)
            correction = correction + fine.critic - reading.value - (reading.gradient * shift).sum(-1)
        corrections.append(correction)
    up, down = torch.cat(corrections).to(problem.dtype).chunk(2, 1)
    return (up + down) / 2, (up - down) / (2 * size[..., 0])


def _gradient_errors(critic: Critic, t: Tensor, x: Tensor, steps: int, noise: Noise) -> tuple[Tensor, Tensor]:
    """Two independent estimates of u - V, (points, 2), and of its gradient, (points, 2, d)."""
    spread, pairs, values, gradients = critic.scales.spread, _SPOT_PAIRS, [], []
    at_once = max(1, rows_at_once(critic.problem) // (4 * pairs))
    for times, points in zip(t.split(at_once), x.split(at_once), strict=True):
        direction = noise.normal(len(points), 2 * pairs, len(spread), dtype=spread.dtype)
        value, slope = nudged(critic, times, points, direction * spread, steps, noise, extrapolate=True)
        values.append(value.unflatten(1, (2, pairs)).mean(2))
        gradients.append((slope[..., None] * direction).unflatten(1, (2, pairs)).mean(2) / spread)
    return torch.cat(values).double(), torch.cat(gradients).double()


@torch.no_grad()
def corrected_gradient(
    critic: Critic, t: float, x: Tensor, steps: int, paths: int, noise: Noise
) -> tuple[Tensor, Tensor]:
    """The gradient at one point after a Newton step, and the standard error of each coordinate."""
    problem, spread = critic.problem, critic.scales.spread
    grid, scheme = make_grid(problem, math.ceil(steps / 2), t).refine(), scheme_for(problem)
    gradient = critic(grid.times[0], x[None, None]).gradient[0, 0]
    nudge = _SHORT_NUDGE * _reach(problem, grid.times[0]).item()
    pairs, errors = max(2, min(paths // _BATCHES, rows_at_once(problem)) // 2), []
    for _ in range(max(_BATCHES, math.ceil(paths / (2 * pairs)))):
        direction = noise.normal(1, pairs, problem.dim, dtype=problem.dtype)
        size = nudge * room_for(problem, grid.times[0], x, nudge * spread * direction, -nudge * spread * direction)
        move = size * spread * direction
        fine, coarse = walk(
            critic, grid, x + torch.cat([move, -move], 1), stream(problem, grid, 2 * pairs, noise, copies=2), True
        )
        # Difference u itself, not u - V: the network may have a small kink at this very point.
        up, down = (fine.critic + scheme.extrapolate(fine.correction, coarse.correction)).chunk(2, 1)
        errors.append((((up - down) / 2 - move @ gradient)[..., None] * direction / size)[0].mean(0) / spread)
    batches = torch.stack(errors)
    return gradient + batches.mean(0), batches.std(0) / len(batches) ** 0.5


def _root_mean_square(products: Tensor) -> float:
    """From products of independent estimates, rounded up by their standard error."""
    return math.sqrt(max(products.mean().item(), 0.0) + products.std().item() / len(products) ** 0.5)


@torch.no_grad()
def spot_check(critic: Critic, region: Box, steps: int, noise: Noise) -> tuple[RegionAccuracy, float, float]:
    """Check uniform points of the box, half of them at t = 0. Returns the size of u and the work too."""
    problem, scales = critic.problem, critic.scales
    t = problem.horizon * LATEST * noise.uniform(_SPOTS) * (torch.arange(_SPOTS, device=problem.device) % 2)
    x = region.place(2 * noise.uniform(_SPOTS, problem.dim) - 1).to(problem.dtype)
    x = pulled_inside(problem, t, x, noise)
    value_error, gradient_error = _gradient_errors(critic, t, x, 2 * steps, noise)
    reading, floor = critic(t, x[:, None]), _FLAT * scales.value_scale.item()
    value = reading.value.double()
    overall, at_start = _root_mean_square(value_error.prod(1)), _root_mean_square(value_error[::2].prod(1))
    slope = max(reading.gradient.square().sum(-1).mean().sqrt().item(), floor / scales.spread.max().item())
    size = max(value.square().mean().sqrt().item(), floor)
    accuracy = RegionAccuracy(
        max(overall, at_start) / size,
        at_start / max(value[::2].std().item(), floor),
        _root_mean_square(gradient_error.prod(1).sum(-1)) / slope,
        _SPOTS,
    )
    return accuracy, size, 1.5 * critic.cost(4 * _SPOT_PAIRS * _SPOTS, 3 * steps)
