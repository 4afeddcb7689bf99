"""The one loop that steps paths. Training, estimating, hedging and control all read its steps."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import torch
from torch import Tensor

from bsde_rl.noise import Noise
from bsde_rl.paths.course import Course
from bsde_rl.paths.flow import Flow, stacked
from bsde_rl.paths.grid import Grid, make_grid
from bsde_rl.paths.increments import Increment, draw
from bsde_rl.paths.jumps import Leap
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
    increment: Increment  # with the push and without the tilt: Brownian, once weighted by its likelihood ratio
    log_likelihood: Tensor | None  # of this step under importance sampling, with its jumps
    bend: Tensor | None  # a move of x beyond sigma dw, with mean zero
    diffused: Tensor  # x at the end, before any event
    end: Tensor
    flow: Flow | None = None  # if the equation has events
    leaps: tuple[Leap, ...] = ()

    @property
    def dw(self) -> Tensor:
        return self.increment.dw


def _sum(first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return second if first is None else first if second is None else first + second


def rollout(
    problem: Problem, grid: Grid, x: Tensor, increments: Iterable[Increment], policy: Policy[Decided]
) -> Iterator[Step[Decided]]:
    """Step the points x, of shape (groups, rows, d), along the grid."""
    scheme, course = scheme_for(problem), Course(problem, grid, x) if problem.agenda else None
    for index, (t, dt, increment) in enumerate(zip(grid.times[:-1], grid.dt, increments, strict=False)):
        decision, dw, log_likelihood = policy(t, x, dt), increment.dw, None
        if decision.push is not None:
            shift = decision.push * problem.column(dt)
            log_likelihood, dw = -(decision.push * (dw + shift / 2)).sum(-1), dw + shift
        end, bend = scheme.move(t, x, dt, dw, decision.tilt)
        felt = Increment(dw, _sum(increment.log_likelihood, log_likelihood), increment.jumps)
        step = Step(index, t, dt, x, decision, felt, felt.log_likelihood, bend, end, end)
        if course is not None:
            step.end, step.flow, bend, step.leaps, log_likelihood = course.follow(index, x, dw, end, increment.jumps)
            step.bend, step.log_likelihood = _sum(step.bend, bend), _sum(step.log_likelihood, log_likelihood)
        yield step
        x = step.end


@dataclass
class Paths:
    """A whole rollout, kept."""

    grid: Grid
    x: Tensor  # (steps + 1, groups, rows, d)
    dw: Tensor  # (steps, groups, rows, noise_dim)
    tilt: Tensor | None  # like dw
    bend: Tensor | None
    flow: Flow | None
    leaps: tuple[Leap, ...]

    def select(self, groups: slice) -> "Paths":
        tilt, bend = (None if item is None else item[:, groups] for item in (self.tilt, self.bend))
        flow = self.flow and self.flow.map(lambda column: column[:, groups])
        leaps = tuple(Leap(*(column[:, groups] for column in leap)) for leap in self.leaps)
        return Paths(self.grid.select(groups), self.x[:, groups], self.dw[:, groups], tilt, bend, flow, leaps)


@torch.no_grad()
def simulate(
    problem: Problem, grid: Grid, start: Tensor, increments: Increment, policy: Policy[Decision] = idle
) -> Paths:
    dw = increments.dw
    x = dw.new_empty(grid.steps + 1, *dw.shape[1:3], problem.dim)
    x[0], tilts, bends, flows, leaps = start, [], [], [], []
    for step in rollout(problem, grid, x[0], increments, policy):
        x[step.index + 1] = step.end
        if step.decision.tilt is not None:
            tilts.append(step.decision.tilt)
        if step.bend is not None:
            bends.append(step.bend)
        if step.flow is not None:
            flows.append(step.flow)
            leaps.append(step.leaps)
    tilt, bend = (torch.stack(items) if items else None for items in (tilts, bends))
    by_kind = tuple(Leap(*map(torch.stack, zip(*own, strict=True))) for own in zip(*leaps, strict=True))
    return Paths(grid, x, dw, tilt, bend, stacked(flows) if flows else None, by_kind)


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
