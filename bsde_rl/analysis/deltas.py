"""Today's deltas of a contract on a market, each with the 95% half-width of its sampling error."""

import copy
import math
from dataclasses import replace

import torch
from torch import Tensor

from bsde_rl.equations.market import Market
from bsde_rl.margins import QUANTILE
from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.newton import walk
from bsde_rl.methods.actor_critic.surface import Surface
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import draw, stream
from bsde_rl.paths.rollout import idle, rollout, rows_at_once
from bsde_rl.problem.problem import Problem, slopes
from bsde_rl.settings import UNIFORM

_DELTAS_STREAM = 301
_DELTA_PATHS, _DELTA_NUMBERS, _FEWEST_BATCHES = 2**20, 2**25, 32  # about half a second
_NUDGED_PATHS = 2**13  # where events rule out the payoff's own slope
_LIKELIHOOD_STEPS = 2**18  # of all paths together
_INVERTIBLE = 1e4  # the condition number of the loadings


def _deltas_by_slope(problem: Problem, interest: float, noise: Noise) -> tuple[Tensor, Tensor]:
    """The mean slope of the discounted payoff in the spots, and its 95% half-width.

    A basket reaches T in one exact step, so this is cheaper and sharper than correcting the network's gradient.
    """
    rows, grid, means = rows_at_once(problem), make_grid(problem, 1), []
    for _ in range(max(_FEWEST_BATCHES, min(_DELTA_PATHS, _DELTA_NUMBERS // problem.dim) // rows)):
        with torch.enable_grad():
            x = problem.x0.repeat(1, rows, 1).requires_grad_()
            *_, last = rollout(problem, grid, x, stream(problem, grid, rows, noise), idle)
            means.append(slopes(problem.terminal(last.end), x)[0][0].double().mean(0))
    batches = torch.stack(means).cpu() * math.exp(-interest * problem.horizon)
    return batches.mean(0), QUANTILE * batches.std(0) / len(batches) ** 0.5


def _deltas_by_likelihood(critic: Critic, noise: Noise) -> tuple[Tensor, Tensor] | None:
    """Where dates make the value of a path jump: its covariance with the noise up to the first of them.

    For lognormal prices that gives sigma' grad u exactly. None if sigma has no inverse, or something is always watched.
    """
    problem, grid = critic.problem, make_grid(critic.problem, 1)
    agenda, start, prices = problem.agenda, problem.x0[None, None], slice(problem.noise_dim)
    units = torch.eye(problem.noise_dim, device=start.device, dtype=start.dtype)[None]
    sigma = problem.diffuse(grid.times[0], start.expand(1, problem.noise_dim, -1), units)[0, :, prices].double()
    if (
        len(agenda.dated) < len(agenda.listed)
        or 0 in agenda.dates
        or grid.steps < 2
        or torch.linalg.cond(sigma / start[0, 0, prices]) > _INVERTIBLE
    ):
        return None
    first, rest, rows = replace(grid, times=grid.times[:2]), replace(grid, times=grid.times[1:]), rows_at_once(problem)
    z, found = critic(grid.times[0], start).z, []
    for _ in range(math.ceil(_LIKELIHOOD_STEPS / grid.steps / rows)):
        increment = draw(problem, grid.dt[0], rows, noise)
        early = walk(critic, first, start.repeat(1, rows, 1), iter([increment]))[0]
        late = walk(critic, rest, early.end, stream(problem, rest, rows, noise))[0]
        missed = early.correction + early.variates + early.weight * late.correction - (z * increment.dw).sum(-1)
        found.append((z + (missed - missed.mean())[..., None] * increment.dw / grid.dt[0])[0])
    deltas = torch.linalg.solve(sigma, torch.cat(found).T).cpu()
    return deltas.mean(1), QUANTILE * deltas.std(1) / deltas.shape[1] ** 0.5


@torch.no_grad()
def _deltas_with_events(function: Surface, market: Market, seed: int) -> tuple[Tensor, Tensor]:
    critic = copy.copy(function.critic)
    critic.heavy_tails = False  # a push would change the noise that the weights rest on
    if not function.problem.agenda.exercises and (
        found := _deltas_by_likelihood(critic, Noise(critic.problem.device, seed, _DELTAS_STREAM))
    ):
        return found
    shares, errors = function.refine_gradient(market.x0, None, _NUDGED_PATHS, seed)
    return market.prices(shares), market.prices(errors)


def deltas_today(function: Surface, market: Market, seed: int) -> tuple[Tensor, Tensor]:
    if function.problem.agenda:
        return _deltas_with_events(function, market, seed)
    problem = replace(function.problem, discretization=UNIFORM)
    return _deltas_by_slope(problem, market.rate, Noise(problem.device, seed, _DELTAS_STREAM))
