"""Points that paths may reach, at which the checks look at an equation."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace

import torch
from torch import Tensor

from bsde_rl.errors import InputError
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import draw
from bsde_rl.paths.rollout import idle, rollout
from bsde_rl.paths.starts import starts
from bsde_rl.problem.problem import Problem
from bsde_rl.problem.region import Box

PLAIN, WIDE = 1.0, 3.0  # real paths, and scouts that pass where only one real path in millions does
_GROUPS, _STEPS = 4, 8
_NUMBERS = 2**13  # in one step of one group
_MOST_PIECES = 24  # between breakpoints, each of which gets a step

Points = tuple[Tensor, Tensor]  # t and x, in groups


def scout_rows(problem: Problem) -> int:
    return min(256, max(2, _NUMBERS // problem.size))


def scout(problem: Problem, region: Box | None, noise: Noise, *reaches: float) -> Iterator[Points]:
    """At scattered times, on paths from x0 and the region with their noise widened by each reach."""
    problem = replace(problem, breakpoints=problem.breakpoints[:_MOST_PIECES])
    for reach in reaches:
        t, x = starts(problem, region, _GROUPS, scout_rows(problem), noise)
        grid = make_grid(problem, _STEPS, t, noise.uniform(_GROUPS))
        increments = (draw(problem, dt, x.shape[1], noise).widen(reach) for dt in grid.dt)
        with (
            suppress(InputError) if reach > PLAIN else nullcontext()
        ):  # so far out, the user's functions need not be defined
            for step in rollout(problem, grid, x, increments, idle):
                yield step.t + step.dt / 2, step.x


def together(scouts: Iterator[Points], steps: int = 3) -> Points:
    """The groups of about this many of their steps, evenly spread and with the last among them."""
    every = list(scouts)
    times, points = zip(*every[:: -(len(every) // steps + 1)], strict=True)
    return torch.cat(times), torch.cat(points)
