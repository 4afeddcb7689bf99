"""Jumps. Each path has its own sequence of waits and marks, so grids and nudged copies share their jumps.

A jump falls due when the integral of the intensity uses up the wait, and is made at the end of that step.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from bsde_rl.errors import InputError
from bsde_rl.noise import Noise
from bsde_rl.paths.domain import distances
from bsde_rl.paths.increments import JumpSeed
from bsde_rl.problem.agenda import Listed
from bsde_rl.problem.events import Jumps
from bsde_rl.problem.problem import Problem

_TABLE, _SPARE_MARKS = range(2)
MOST_JUMPS = 1e4  # on one path, on average


class Leap(NamedTuple):
    """For a control variate: the surprise times any function of the landing has mean zero."""

    number: Tensor  # of jumps in the step
    surprise: Tensor  # that number less its mean
    landing: Tensor  # of a jump from the step's start: the first one made, or else one with a fresh mark


def intensity(problem: Problem, item: Listed[Jumps], t: Tensor, x: Tensor) -> Tensor:
    rate = problem.ask(item, "intensity", t, x)
    if (rate < 0).any():
        raise InputError(
            f"The intensity of {item.label} is {rate.min():.3g} at a point that paths reach. It must not be negative: "
            "clamp it, as in rate.clamp(min=0)."
        )
    if (expected := rate.nanmean().item() * problem.horizon) > MOST_JUMPS and not problem.stationary:
        raise InputError(
            f"{item.label} jumps about {expected:,.0f} times on a path, and the limit is {MOST_JUMPS:,.0f}. Model "
            "the small jumps as diffusion."
        )
    return rate


class Arrivals:
    """Of one kind of jump, for one rollout."""

    def __init__(self, problem: Problem, index: int, seed: JumpSeed, x: Tensor) -> None:
        self.problem, self.item, self.drawn = problem, problem.agenda.jumps[index], (len(x), seed.rows)
        noise = Noise(problem.device, seed.key, index)
        self.noise, self.spare = noise.branch(_TABLE), noise.branch(_SPARE_MARKS)
        self.table, self.copies = self._layers(2), x.shape[1] // seed.rows
        self.mirrored: list[Tensor] = []
        groups, rows = (torch.arange(size, device=x.device) for size in x.shape[:2])
        self.source = (groups[:, None] * seed.rows + rows % seed.rows).flatten()
        self.made, self.wait = torch.zeros_like(self.source), self.table[0, self.source, 0]

    def _layers(self, count: int) -> Tensor:
        """For this many more jumps of each path: a wait, and then the mark."""
        shape, dtype = (count, self.drawn[0] * self.drawn[1]), self.problem.dtype
        waits = -(1 - self.noise.uniform(*shape, 1)).log().to(dtype)
        return torch.cat([waits, self.noise.normal(*shape, self.item.event.mark_dim, dtype=dtype)], -1)

    def _next(self, rows: Tensor) -> Tensor:
        while self.made.max() >= len(self.table):
            self.table = torch.cat([self.table, self._layers(len(self.table))])
        return self.table[self.made[rows], self.source[rows]]

    def _spare_marks(self) -> Tensor:
        """They move no path, so every second step may mirror the one before, which cancels most of their noise."""
        if self.mirrored:
            return self.mirrored.pop()
        marks = self.spare.normal(*self.drawn, self.item.event.mark_dim, dtype=self.problem.dtype)
        self.mirrored.append(-marks)
        return marks

    def jump(self, t: Tensor, x: Tensor, dt: Tensor, end: Tensor) -> tuple[Tensor, Leap, Tensor]:
        """The end after this step's jumps, and the log likelihood that undoes their haste."""
        problem, item, middle = self.problem, self.item, t + dt / 2
        expected = intensity(problem, item, middle, x) * dt.to(x)[:, None]
        # Where jumps are not rare after all, they come at their own rate.
        hastened = torch.maximum(expected, torch.minimum(item.haste * expected, (dt / problem.horizon).to(x)[:, None]))
        self.wait = self.wait - hastened.flatten()
        marks = self._spare_marks().repeat(1, self.copies, 1)
        before, flat, times = self.made.clone(), end.flatten(0, 1).clone(), middle.repeat_interleave(x.shape[1])
        rows = (self.wait < 0).nonzero()[:, 0]
        marks.flatten(0, 1)[rows] = self._next(rows)[:, 1:]
        while len(rows):
            move = problem.ask(item, "move", times[rows], flat[rows], self._next(rows)[:, 1:])
            for barrier in problem.agenda.barriers:  # a path that one jump took out makes no second
                move = move * (distances(problem, barrier, times[rows], flat[rows]).amin(-1, keepdim=True) > 0)
            flat[rows] += move
            self.made[rows] += 1
            self.wait[rows] += self._next(rows)[:, 0]
            rows = rows[self.wait[rows] < 0]
        count = (self.made - before).view_as(expected).to(x.dtype)
        leap = Leap(count, count - expected, x + problem.ask(item, "move", middle, x, marks))
        return (
            flat.view_as(end),
            leap,
            hastened - expected - torch.where(count > 0, count * (hastened / expected).log(), 0.0),
        )
