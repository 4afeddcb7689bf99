"""When a contract ends: the chance of each date under the equation's own dynamics and the returned stopping rule."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from bsde_rl.checks.machine import limited_threads
from bsde_rl.errors import InputError, require_count
from bsde_rl.function import Function
from bsde_rl.isolation import isolated
from bsde_rl.noise import Noise
from bsde_rl.paths.dates import opening
from bsde_rl.paths.flow import Flow, uneventful
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import stream
from bsde_rl.paths.rollout import Decision, Step, idle, rollout, rows_at_once
from bsde_rl.problem.events import Absorb, Exercise
from bsde_rl.problem.problem import Problem
from bsde_rl.solution import Solution

_STREAM = 400
_PERIODS = 12  # into which the horizon is cut, if a path may end at any time


class Endings(NamedTuple):
    times: Tensor
    chances: Tensor  # of ending after the time before, and by this one
    matures: float  # the chance of being paid `terminal`


def decided(function: Function, t: Tensor, x: Tensor, flow: Flow | None) -> Flow:
    """The flow that ends at these points, once the holder has chosen."""
    if flow is None or not (flow.offer > -torch.inf).any():
        return flow or uneventful(x)
    final = bool(t == function.problem.horizon)
    return flow.decided(function.problem.terminal(x) if final else function.read(t, x).value)


def opened(function: Function) -> Flow:
    t, x = function.problem.x0.new_zeros(1, dtype=torch.float64), function.problem.origin[None, None]
    flow, moved = opening(function.problem, t, x)
    return decided(function, t, moved, flow)


def may_end_early(problem: Problem) -> bool:
    return not problem.stationary and any(isinstance(item.event, Absorb | Exercise) for item in problem.agenda.listed)


def _ending_times(function: Function) -> Tensor:
    problem = function.problem
    ends = [item.dates for item in problem.agenda.listed if isinstance(item.event, Absorb | Exercise)]
    times = {0.0, problem.horizon, *(date for dates in ends for date in dates or ())}
    if None in ends:
        times |= {problem.horizon * period / _PERIODS for period in range(_PERIODS)}
    return torch.tensor(sorted(times), dtype=torch.float64, device=problem.device)


def _lost(function: Function, steps: Iterator[Step[Decision]], ends: Tensor) -> Iterator[Tensor]:
    """The weight that ends in each step."""
    alive = ends.new_ones(())
    for step in steps:
        alive = alive if step.log_likelihood is None else alive * step.log_likelihood.exp()
        survival = decided(function, ends[step.index], step.end, step.flow).survival
        yield (alive * (1 - survival)).sum()
        alive = alive * survival


@isolated()
def endings(solution: Solution, paths: int = 20_000, seed: int = 0) -> Endings:
    """Each chance has a standard error of at most half of one over the root of the paths."""
    function = solution.trained
    problem, times, noise = function.problem, _ending_times(function), Noise(function.problem.device, seed, _STREAM)
    if not may_end_early(problem):
        raise InputError(
            f"{problem.name} has no dates on which it could end: that needs Absorb or Exercise, and a finite horizon."
        )
    require_count("paths", paths, most=10**7)
    function.require_unchanged()
    only_dates = problem.steps_exactly and len(problem.agenda.dated) == len(problem.agenda.listed)
    grid, started = make_grid(problem, 1 if only_dates else solution.steps), opened(function).survival.double().item()
    grid = grid.with_times(times) if problem.agenda.barriers else grid
    chances, period = torch.zeros_like(times), torch.bucketize(grid.times[1:, 0].contiguous(), times)
    with limited_threads(problem):
        for done in range(0, paths, rows_at_once(problem)):
            x = problem.x0.repeat(1, min(rows_at_once(problem), paths - done), 1)
            steps = rollout(problem, grid, x, stream(problem, grid, x.shape[1], noise), idle)
            chances.index_add_(
                0, period, torch.stack(list(_lost(function, steps, grid.times[1:]))).double() * started / paths
            )
    chances[0] = 1 - started
    first = 0 if chances[0] else 1
    return Endings(times[first:].cpu(), chances[first:].cpu(), max(1 - chances.sum().item(), 0.0))
