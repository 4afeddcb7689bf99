"""The randomness of a step. Only this file knows what it consists of."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from bsde_rl.noise import Noise
from bsde_rl.paths.grid import Grid
from bsde_rl.problem.problem import Problem


class JumpSeed(NamedTuple):
    """All of a rollout's jumps and switches follow from that of its first step."""

    key: int
    rows: int  # with jumps of their own; further rows repeat them


@dataclass(frozen=True)
class Increment:
    """Of one step, (groups, rows, noise_dim), or of all steps with their axis in front."""

    dw: Tensor
    log_likelihood: Tensor | None = None  # of one step that a proposal drew
    jumps: JumpSeed | None = None

    def __getitem__(self, index: int | slice | tuple[slice, ...]) -> "Increment":
        return Increment(self.dw[index], jumps=self.jumps)

    def __iter__(self) -> Iterator["Increment"]:
        return (Increment(dw, jumps=self.jumps) for dw in self.dw)

    def merge(self, following: "Increment") -> "Increment":
        """That of the two steps taken as one."""
        if self.log_likelihood is None or following.log_likelihood is None:
            return Increment(self.dw + following.dw, jumps=self.jumps)
        return Increment(self.dw + following.dw, self.log_likelihood + following.log_likelihood, self.jumps)

    def mirror(self) -> "Increment":
        """Twice the rows: these, and their mirror images."""
        return replace(self, dw=torch.cat([self.dw, -self.dw], -2))

    def tile(self, copies: int) -> "Increment":
        """For this many blocks of rows that share their noise."""
        return self if copies == 1 else replace(self, dw=self.dw.tile(copies, 1))

    def widen(self, reach: Tensor | float) -> "Increment":
        """For scouts, which go this many times as far as real paths."""
        return replace(self, dw=self.dw * reach)


def draw(problem: Problem, dt: Tensor, rows: int, noise: Noise) -> Increment:
    """For one step's dt, or for a whole grid's."""
    normal = noise.normal(*dt.shape, rows, problem.noise_dim, dtype=problem.dtype)
    jumps = JumpSeed(int(noise.uniform() * 2**53), rows) if problem.agenda.jumps or problem.agenda.switches else None
    return Increment(normal.mul_(problem.column(dt.sqrt())), jumps=jumps)


def stream(problem: Problem, grid: Grid, rows: int, noise: Noise, copies: int = 1) -> Iterator[Increment]:
    """One step at a time, so that memory does not grow with the grid."""
    return (draw(problem, dt, rows // copies, noise).tile(copies) for dt in grid.dt)
