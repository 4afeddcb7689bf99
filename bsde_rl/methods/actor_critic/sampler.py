"""Samples of the corrected value at one point, on grids that double from the coarsest."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from bsde_rl.margins import FIRST_PATHS
from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.newton import walk
from bsde_rl.methods.actor_critic.thinning import leg_ends, walk_thinning
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import Grid, draw_jitter, make_grid
from bsde_rl.paths.increments import Increment, stream
from bsde_rl.paths.proposal import Mixture, strata
from bsde_rl.paths.rollout import rows_at_once
from bsde_rl.sampling.multilevel import Sample

# How much of the control variates a difference between grids keeps. On a smooth problem they only add noise to it.
_VARIATE_SHARES = (1.0, 0.5, 0.0)
_JITTERED_BLOCK = 4  # paths that share a grid, since each grid costs about as much as that many paths
_MOST_STRATA = 256
_TRIAL_PATHS, _WORTH_THINNING = 128, 0.85  # of the steps that a plain walk takes
_FEWEST_BLOCKS = 64  # in one batch, and in a first look, since the mean of a block is nearly normal


@dataclass
class NewtonSampler:
    """One sample is the mean of a block of paths, which share a jittered grid or divide the strata between them."""

    critic: Critic
    t: float
    x: Tensor
    coarsest: int
    mixture: Mixture | None
    stratified: bool

    def __post_init__(self) -> None:
        problem = self.critic.problem
        paths = rows_at_once(problem, self.critic.hidden_numbers)
        self.block = max(_JITTERED_BLOCK, min(_MOST_STRATA, paths // _FEWEST_BLOCKS)) if self.stratified else 1
        self.block = max(self.block, _JITTERED_BLOCK if problem.irregular else 1)
        self.rows, self.variation = paths // self.block, self.critic.scales.value_scale.item()
        self.first_rows = max(_FEWEST_BLOCKS, FIRST_PATHS // self.block) if self.stratified else FIRST_PATHS
        self._regular = make_grid(problem, self.coarsest, self.t)
        self._legs: Tensor | None = None
        self._taken = 1.0
        if (problem.agenda or problem.stationary) and self.mixture is None and not problem.irregular:
            self._try_thinning()

    def _try_thinning(self) -> None:
        grid, ends, noise = self._regular, leg_ends(self._regular), Noise(self.x.device, 5)
        taken = walk_thinning(self.critic, grid, ends, self.x.repeat(1, _TRIAL_PATHS, 1), noise, False)[1]
        if taken < _WORTH_THINNING:
            self._legs, self._taken = ends, taken

    def grid(self, steps: int, jitter: Tensor | None = None) -> Grid:
        grid = self._regular if jitter is None else make_grid(self.critic.problem, self.coarsest, self.t, jitter)
        for _ in range((steps // self.coarsest).bit_length() - 1):
            grid = grid.refine()
        return grid

    def increments(self, grid: Grid, rows: int, noise: Noise, block: int = 1) -> Iterator[Increment]:
        """For this many paths in each of the grid's groups."""
        problem, groups = self.critic.problem, grid.times.shape[1]
        if self.mixture is None:
            return stream(problem, grid, rows, noise)
        return self.mixture.stream(
            problem, grid, strata(groups * rows // block, block, noise).view(groups, rows), noise
        )

    def sample(self, steps: int, coupled: bool, rows: int, noise: Noise) -> Sample:
        jittered = self.critic.problem.irregular
        grid = self.grid(steps, draw_jitter(rows, noise) if jittered else None)
        shape = (rows, self.block) if jittered else (1, rows * self.block)
        x = self.x.repeat(*shape, 1)
        if self._legs is None:
            fine, *coarse = walk(self.critic, grid, x, self.increments(grid, shape[1], noise, self.block), coupled)
        else:
            fine, *coarse = walk_thinning(self.critic, grid, self._legs, x, noise, coupled)[0]
        differences = [
            fine.correction - other.correction + (1 - share) * (fine.variates - other.variates)
            for other in coarse
            for share in _VARIATE_SHARES
        ]
        agenda = self.critic.problem.agenda
        if agenda.jumps or (agenda and (self.critic.heavy_tails or self.mixture is not None)):  # on dates, grids agree
            differences += [(fine.pathwise - other.pathwise).nan_to_num(math.inf) for other in coarse]
        value, *differences = (
            torch.stack([fine.critic + fine.correction, *differences]).view(-1, rows, self.block).mean(2)
        )
        return Sample(value, differences, fine.payoff)

    def stretch(self, steps: int) -> float:
        """By how much breakpoints lengthen a grid of this many steps that is made directly."""
        return max(1.0, (steps / 2 + len(self.critic.problem.fixed_times)) / steps)

    def work(self, rows: int, steps: float) -> float:
        problem, cost = self.critic.problem, self.critic.cost
        if self.mixture is not None:
            cost = cost.plus(self.mixture.cost(problem))
        paths = rows * (self.block + _JITTERED_BLOCK * problem.irregular)
        return cost(round(paths * self._taken), steps * self._regular.steps / self.coarsest)
