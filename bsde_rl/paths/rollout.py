"""The one loop that steps paths. Training, estimating, hedging and control all read its steps."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor

from bsde_rl.noise import Noise
from bsde_rl.paths.grid import Grid, make_grid
from bsde_rl.paths.increments import Increment, draw
from bsde_rl.paths.schemes import scheme_for
from bsde_rl.problem.problem import Problem

# Numbers in one batch of paths: on a CPU, enough to hide Python's overhead and few enough to stay in cache.
_CPU_BATCH, _GPU_BATCH = 2**19, 2**24
HIDDEN_NUMBERS = 32  # what a network adds to each row
_FEWEST_ROWS = 32


@dataclass(kw_only=True)
class Decision:
    """What a policy holds fixed over one step. A policy adds whatever else it worked out on the way."""

    tilt: Tensor | None = None  # the action: a drift of the noise, which moves x by sigma times it
    push: Tensor | None = None  # a drift of the noise for importance sampling, which the likelihood ratio undoes


Decided = TypeVar("Decided", bound=Decision)
Policy = Callable[[Tensor, Tensor, Tensor], Decided]  # from t, x and dt


def idle(t: Tensor, x: Tensor, dt: Tensor) -> Decision:
    return Decision()


@dataclass
class Step(Generic[Decided]):
    index: int
    t: Tensor
    dt: Tensor
    x: Tensor
    decision: Decided
    dw: Tensor  # with the push and without the tilt: Brownian, once weighted by the likelihood ratio
    log_likelihood: Tensor | None  # of this step, under importance sampling
    bend: Tensor | None  # a move of x beyond sigma dw, with mean zero
    end: Tensor


def rollout(
    problem: Problem, grid: Grid, x: Tensor, increments: Iterable[Increment], policy: Policy[Decided]
) -> Iterator[Step[Decided]]:
    """Step the points x, of shape (groups, rows, d), along the grid."""
    scheme = scheme_for(problem)
    for index, (t, dt, increment) in enumerate(zip(grid.times[:-1], grid.dt, increments, strict=False)):
        decision, dw, log_likelihood = policy(t, x, dt), increment.dw, None
        if decision.push is not None:
            shift = decision.push * problem.column(dt)
            log_likelihood, dw = -(decision.push * (dw + shift / 2)).sum(-1), dw + shift
        if increment.log_likelihood is not None:
            log_likelihood = increment.log_likelihood + (0 if log_likelihood is None else log_likelihood)
        end, bend = scheme.move(t, x, dt, dw, decision.tilt)
        yield Step(index, t, dt, x, decision, dw, log_likelihood, bend, end)
        x = end


@dataclass
class Paths:
    """A whole rollout, kept."""

    grid: Grid
    x: Tensor  # (steps + 1, groups, rows, d)
    dw: Tensor  # (steps, groups, rows, noise_dim)
    tilt: Tensor | None  # like dw
    bend: Tensor | None

    def select(self, groups: slice) -> "Paths":
        tilt, bend = (None if item is None else item[:, groups] for item in (self.tilt, self.bend))
        return Paths(self.grid.select(groups), self.x[:, groups], self.dw[:, groups], tilt, bend)


@torch.no_grad()
def simulate(
    problem: Problem, grid: Grid, start: Tensor, increments: Increment, policy: Policy[Decision] = idle
) -> Paths:
    dw = increments.dw
    x = dw.new_empty(grid.steps + 1, *dw.shape[1:3], problem.dim)
    x[0], tilts, bends = start, [], []
    for step in rollout(problem, grid, x[0], increments, policy):
        x[step.index + 1] = step.end
        if step.decision.tilt is not None:
            tilts.append(step.decision.tilt)
        if step.bend is not None:
            bends.append(step.bend)
    return Paths(grid, x, dw, *(torch.stack(items) if items else None for items in (tilts, bends)))


def paths_from(
    problem: Problem, grid: Grid, x: Tensor, rows: int, noise: Noise, policy: Policy[Decision] = idle
) -> Paths:
    return simulate(problem, grid, x, draw(problem, grid.dt, rows, noise), policy)


def paths_from_x0(
    problem: Problem, steps: int, rows: int, noise: Noise, groups: int = 1, policy: Policy[Decision] = idle
) -> Paths:
    """On the regular grid."""
    grid = make_grid(problem, steps, problem.x0.new_zeros(groups, dtype=torch.float64))
    return paths_from(problem, grid, problem.x0, rows, noise, policy)


def rows_at_once(problem: Problem, hidden_numbers: int = HIDDEN_NUMBERS) -> int:
    numbers = _GPU_BATCH if problem.device.type == "cuda" else _CPU_BATCH
    return max(_FEWEST_ROWS, numbers // (problem.size + hidden_numbers))
