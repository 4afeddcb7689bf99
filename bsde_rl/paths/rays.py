"""The directions of the noise along which rare events are looked for."""

from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from bsde_rl.errors import InputError
from bsde_rl.margins import MOST_SCOUTED_AXES
from bsde_rl.noise import Noise
from bsde_rl.paths.directions import main_directions
from bsde_rl.paths.grid import Grid, make_grid
from bsde_rl.paths.increments import Increment, draw
from bsde_rl.paths.proposal import Rays
from bsde_rl.paths.rollout import idle, rollout, simulate
from bsde_rl.problem.problem import Problem, slopes

_FEWEST_STEPS, _MOST_PIECES, _TABLE_NUMBERS = 4, 12, 2**16
_WIDE = 2.5  # one path in 40 then passes five standard deviations along any given direction
_MOST_PATHS, _NUMBERS = 1024, 2**15
_PAYOFF_DIRECTIONS, _LEAST_SHARE = 4, 0.02  # of g's squared slope
_EARLY = (0.5, 0.2)  # of the horizon: a source may act only before these times
_JUST = 1e-9  # keeps a cut on the near side of its date
_MOST_EARLY_AXES = 100
_LINE_NUMBERS = 2**19  # in one call of g
_PARALLEL = 0.99  # a cosine


def _fastest_ways(problem: Problem, grid: Grid, x: Tensor, targets: Tensor) -> Tensor:
    """For each row c, the noise that moves c . X furthest by the grid's end, from the path with none."""
    with torch.enable_grad():
        dw = x.new_zeros(grid.steps, 1, len(targets), problem.noise_dim, requires_grad=True)
        *_, last = rollout(problem, grid, x.repeat(1, len(targets), 1), Increment(dw), idle)
        return slopes((last.end * targets).sum(-1), dw)[0][:, 0]


def _wide_look(problem: Problem, grid: Grid, x: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
    """From wide paths: directions of x in which g varies, and the direction of the noise that g follows best."""
    increments = draw(problem, grid.dt, min(_MOST_PATHS, max(16, _NUMBERS // problem.size)), noise).widen(_WIDE)
    end = simulate(problem, grid, x, increments).x[-1].nan_to_num(0.0, 0.0, 0.0)
    payoff, slope = (item[0].double() for item in problem.payoff(end))
    spread = (end[0] - end[0].median(0).values).abs().median(0).values.double()
    spread = torch.where(spread > 0, spread, 1.0)
    unit_slopes = normalize(slope * spread, dim=1, eps=1e-300)
    directions, shares = main_directions(unit_slopes, min(problem.dim, _PAYOFF_DIRECTIONS), noise)
    targets = torch.cat([directions[shares > _LEAST_SHARE].flip(0), torch.ones_like(spread)[None]]) / spread
    followed = normalize(payoff - payoff.median(), dim=0, eps=1e-300) @ increments.dw.sum(0)[0].double()
    return targets.to(x), followed.to(x)


def _distinct(table: Tensor, dt: Tensor, first: int) -> Tensor:
    """Of unit norm, less those that vanish or lie along one of the first few before them."""
    flat = normalize((table.double() * dt.sqrt()[..., None]).transpose(0, 1).flatten(1), dim=1, eps=1e-300)
    repeated = ((flat @ flat[:first].T).abs() > _PARALLEL).tril(-1).any(1)
    kept = flat[flat.any(1) & flat.isfinite().all(1) & ~repeated].unflatten(1, (len(dt), -1))
    return (kept.transpose(0, 1) / dt.sqrt()[..., None]).to(table.dtype)


def payoff_along(
    problem: Problem, grid: Grid, x: Tensor, rays: Rays, reaches: tuple[float, float], points: int
) -> Tensor:
    """g on each side of each ray, (2 rays, points), between the ends of the two noiseless paths with these reaches."""
    problem = replace(problem.uneventful(), discretization=replace(problem.discretization, euler=True))
    directions = rays.table[rays.piece(grid.times[:-1], grid.dt)] * problem.column(grid.dt)
    signed = x.new_tensor([[-reach for reach in reaches], reaches])
    increments = (Increment((dw[:, :, None, None] * signed[..., None]).flatten(1, 3)) for dw in directions)
    *_, last = rollout(problem, grid, x.repeat(1, 4 * len(rays), 1), increments, idle)
    between = torch.linspace(0, 1, points, device=x.device, dtype=x.dtype)[:, None]
    lines = last.end.view(-1, 2, problem.dim).split(max(1, _LINE_NUMBERS // (points * problem.dim)))
    return torch.cat([problem.terminal(torch.lerp(ends[:, :1], ends[:, 1:], between)) for ends in lines])


def find_rays(problem: Problem, t: float, x: Tensor, steps: int, early: bool, noise: Noise) -> Rays:
    """Towards the payoff's main directions, the most important first, then the diagonal and each axis."""
    # With no noise, the terms of a higher scheme that have mean zero would act as a drift.
    euler, dates = replace(problem.discretization, euler=True), problem.agenda.dates
    problem = replace(problem.uneventful(), discretization=euler, breakpoints=problem.breakpoints[:_MOST_PIECES])
    steps = max(_FEWEST_STEPS, min(steps, _TABLE_NUMBERS // problem.size**2))
    grid, axes = make_grid(problem, steps, t), problem.size <= MOST_SCOUTED_AXES
    targets = torch.eye(problem.dim if axes else 0, problem.dim, device=x.device, dtype=x.dtype)
    steady = torch.eye(problem.noise_dim if axes else 0, problem.noise_dim, device=x.device, dtype=x.dtype)
    followed, tables = x.new_ones(problem.noise_dim), []
    with suppress(InputError):  # so far out, the user's functions need not be defined
        wide, followed = _wide_look(problem, grid, x, noise)
        targets = torch.cat([wide, targets])
    with suppress(InputError):  # nor need the drift work under autograd; the noise's own axes then stand in
        tables.append(_fastest_ways(problem, grid, x, targets))
        steady = steady[: 0 if problem.structure.diagonal or problem.size > _MOST_EARLY_AXES else None]
    table = torch.cat([*tables, steady.expand(grid.steps, -1, -1)], 1)
    level = torch.stack([followed, torch.ones_like(followed)])  # the second stands even where there is no noise
    table = torch.cat([table[:, :1], level.expand(grid.steps, -1, -1), table[:, 1:]], 1)
    table = _distinct(table, grid.dt, _PAYOFF_DIRECTIONS + 3)
    if early and problem.size <= _MOST_EARLY_AXES:
        first = [(date - t) / (problem.horizon - t) * (1 - _JUST) for date in dates if date > t][:1]
        shares = [*_EARLY, *(share for share in first if share < min(_EARLY))]
        cuts = [table * (grid.times[:-1] < t + share * (problem.horizon - t))[..., None] for share in shares]
        table = _distinct(torch.cat([table, *cuts], 1), grid.dt, 0)
    return Rays(grid.times[1:-1, 0].contiguous(), table)
