"""Time grids, which hold every breakpoint and grow finer towards T."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bsde_rl.noise import Noise
from bsde_rl.problem.problem import Problem

_SHORTEST_STEP = 0.02  # of a regular one: the first and last steps of a jittered grid must not vanish
_CROWDED = 0.45  # of a step: a regular time this near to a breakpoint gives way to it


@dataclass(frozen=True)
class Grid:
    """One column of times for each group of paths."""

    times: Tensor  # (steps + 1, groups), float64
    breakpoints: Tensor  # those at which something may jump: rising, and T is the last
    grading: float

    @property
    def steps(self) -> int:
        return len(self.times) - 1

    @cached_property
    def dt(self) -> Tensor:
        return self.times.diff(dim=0)

    @cached_property
    def time_left(self) -> Tensor:
        """From the start of each step to the next breakpoint."""
        starts = self.times[:-1].contiguous()
        return self.breakpoints[torch.bucketize(starts, self.breakpoints[:-1], right=True)] - starts

    @cached_property
    def end_weight(self) -> Tensor:
        """The weight of each step's end in an integral over that step.

        This is the trapezoid rule, but a step that ends on a breakpoint uses its start alone. What is integrated
        may jump or be infinite there, and one step of first order keeps the whole of second order.
        """
        weight = torch.where(self.dt < self.time_left, self.dt / 2, 0.0)
        weight[-1] = 0  # a grid may end before T
        return weight

    @cached_property
    def start_weight(self) -> Tensor:
        return self.dt - self.end_weight

    def refine(self) -> "Grid":
        """Halve every step, on the scale on which the regular grid is even."""
        horizon = self.breakpoints[-1]
        even = (horizon - self.times).clamp(min=0) ** (1 / self.grading)
        middles = horizon - ((even[1:] + even[:-1]) / 2) ** self.grading
        return replace(
            self, times=torch.cat([torch.stack([self.times[:-1], middles], 1).flatten(0, 1), self.times[-1:]])
        )

    def coarsen(self) -> "Grid":
        """Undo `refine`."""
        return replace(self, times=self.times[::2])

    def with_times(self, times: Tensor) -> "Grid":
        """Of one group, with these times too."""
        return replace(self, times=torch.cat([self.times[:, 0], times]).unique()[:, None])

    def select(self, groups: slice) -> "Grid":
        return replace(self, times=self.times[:, groups])


def draw_jitter(groups: int, noise: Noise) -> Tensor:
    return noise.uniform(groups) * (1 - 2 * _SHORTEST_STEP) + _SHORTEST_STEP


def make_grid(
    problem: Problem,
    steps: int,
    start: Tensor | float = 0.0,
    jitter: Tensor | None = None,
    end: Tensor | None = None,
) -> Grid:
    """This many steps from each start to T, or to each end, and more where breakpoints need them.

    t = start + (end - start)(1 - (1 - n / steps) ** grading), on the calendar's clock if there is one. A jitter
    in (0, 1) shifts the inner times of each group, so that between them the groups visit every time.
    """
    index = torch.arange(steps + 1, dtype=torch.float64, device=problem.device)[:, None]
    fraction = index / steps if jitter is None or steps == 1 else ((index - jitter) / (steps - 1)).clamp(0, 1)
    grading, last = problem.discretization.grading, problem.horizon if end is None else end
    elapsed = 1 - (1 - fraction) ** grading
    if problem.calendar is None:
        times = start + (last - start) * elapsed
    else:
        first, final = (problem.calendar.to_clock(index.new_zeros(1) + time) for time in (start, last))
        times = problem.calendar.to_time(first + (final - first) * elapsed)
        times[0] = start
    times[-1] = last
    if problem.fixed_times:
        breakpoints = np.array(problem.fixed_times)
        columns = [_insert(column, breakpoints) for column in times.T.cpu().numpy()]
        most = max(map(len, columns))
        times = torch.from_numpy(np.stack([_lengthen(column, most) for column in columns], 1)).to(problem.device)
    return Grid(times, index.new_tensor([*problem.jump_times, problem.horizon]), grading)


def _insert(times: NDArray[np.float64], breakpoints: NDArray[np.float64]) -> NDArray[np.float64]:
    inside = breakpoints[(breakpoints > times[0]) & (breakpoints < times[-1])]
    position = np.interp(inside, times, np.arange(len(times)))
    crowded = position.round()[abs(position - position.round()) < _CROWDED].astype(int)
    return np.unique(np.concatenate([times[[0, -1]], np.delete(times, crowded), inside]))


def _lengthen(times: NDArray[np.float64], length: int) -> NDArray[np.float64]:
    """Halve the longest steps until there are this many times."""
    while len(times) < length:
        longest = np.argsort(-np.diff(times))[: min(length - len(times), len(times) // 2)]
        times = np.insert(times, longest + 1, (times[longest] + times[longest + 1]) / 2)
    return times
