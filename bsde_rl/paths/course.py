"""What events make of each step of a rollout: first the mirrors and barriers, then jumps, then the date's events."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from bsde_rl.noise import Noise
from bsde_rl.paths.barriers import Nearness, cross, land, missed_all, nearness, switch, unfelt_noise
from bsde_rl.paths.dates import Diary, switched
from bsde_rl.paths.flow import Flow, uneventful
from bsde_rl.paths.grid import Grid
from bsde_rl.paths.increments import JumpSeed
from bsde_rl.paths.jumps import Arrivals, Leap
from bsde_rl.paths.mirrors import PROJECTED, reflect
from bsde_rl.problem.agenda import Listed
from bsde_rl.problem.problem import Problem

_SWITCHES = 2  # keys their noise apart from that of jumps


class Happened(NamedTuple):
    end: Tensor
    flow: Flow
    bend: Tensor | None
    leaps: tuple[Leap, ...]
    log_likelihood: Tensor | None


def _where(kept: Tensor, near: Nearness, other: Nearness) -> Nearness:
    return Nearness(*(torch.where(kept, first, second) for first, second in zip(near, other, strict=True)))


class Course:
    """A path that has ended goes on with no weight, from where it last was alive, so training can still use it.

    In a stationary problem it starts again instead, since time does not matter there.
    """

    def __init__(self, problem: Problem, grid: Grid, x: Tensor) -> None:
        self.problem, self.grid, self.start, self.diary = problem, grid, x, Diary(problem, grid.times[1:])
        self.watched: list[Listed[Any]] = [*problem.agenda.barriers, *problem.agenda.switches]
        self.near = self.first_near = self._nearness(grid.times[0], x)
        self.arrivals: list[Arrivals] = []
        self.changed = self.diary.changed.any(1).tolist()

    def _nearness(self, t: Tensor, x: Tensor) -> list[Nearness]:
        return [nearness(self.problem, item, t, x) for item in self.watched]

    def _jump(self, index: int, x: Tensor, end: Tensor, seed: JumpSeed) -> tuple[Tensor, tuple[Leap, ...], Tensor]:
        problem, leaps, log_likelihood = self.problem, [], torch.zeros_like(x[..., 0])
        self.arrivals = self.arrivals or [Arrivals(problem, kind, seed, x) for kind in range(len(problem.agenda.jumps))]
        for arrivals in self.arrivals:
            end, leap, own = arrivals.jump(self.grid.times[index], x, self.grid.dt[index], end)
            leaps.append(leap)
            log_likelihood += own
        return end, tuple(leaps), log_likelihood

    def _switch(self, index: int, end: Tensor, reached: list[Nearness], seed: JumpSeed) -> Tensor:
        """A touch between the step's ends is drawn by its chance, unless a flag can hold that chance itself."""
        problem, first = self.problem, len(self.problem.agenda.barriers)
        noise, t = Noise(problem.device, seed.key, index, _SWITCHES, 0), problem.just_before(self.grid.times[index + 1])
        for item, near, far in zip(problem.agenda.switches, self.near[first:], reached[first:], strict=True):
            touched = 1 - missed_all(problem, near.gaps, far.gaps, self.grid.dt[index])
            if not item.event.linear:
                touched = (noise.uniform(len(end), seed.rows).tile(end.shape[1] // seed.rows) < touched).to(end)
            end = switch(problem, item, t, end, touched)
        return end

    def follow(self, index: int, x: Tensor, dw: Tensor, end: Tensor, seed: JumpSeed | None) -> Happened:
        problem, start, finish = self.problem, self.grid.times[index], self.grid.times[index + 1]
        late, bend, log_likelihood = problem.just_before(finish), None, None
        leaps: tuple[Leap, ...] = ()
        flow, end = reflect(problem, uneventful(x), late, end)
        reached = self._nearness(late, end)
        for item, near, far in zip(problem.agenda.barriers, self.near, reached, strict=False):
            flow = cross(problem, item, flow, (start, finish), (x, end), (near.gaps, far.gaps), dw)
        if barriers := len(problem.agenda.barriers):
            unfelt = torch.stack(
                [unfelt_noise(problem, near, finish - start, dw) for near in self.near[:barriers]]
            ).sum(0)
            bend = problem.diffuse(start, x, unfelt)
        if seed is not None and problem.agenda.switches:
            end = self._switch(index, end, reached, seed)
        if seed is not None and problem.agenda.jumps:
            end, leaps, log_likelihood = self._jump(index, x, end, seed)
            flow, end = reflect(problem, flow, late, end, PROJECTED)
            end = switched(problem, late, end)
        flow = self.diary.before(index, land(problem, flow, late, end) if leaps else flow, end)
        if self.changed[index]:  # a barrier may begin now
            flow = land(problem, flow, finish, end)
        flow, end = self.diary.act(index, flow, end)

        alive = (flow.survival > 0)[..., None]
        fallback, fallback_near = (self.start, self.first_near) if problem.stationary else (x, self.near)
        end = torch.where(alive, end, fallback)
        if leaps or self.changed[index]:
            self.near = self._nearness(finish, end)
        else:
            self.near = [_where(alive, *pair) for pair in zip(reached, fallback_near, strict=True)]
        return Happened(end, flow, bend, leaps, log_likelihood)
