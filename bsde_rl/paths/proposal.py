"""Noise that is drawn to end far out along a ray, for scouting and for importance sampling.

A ray is a direction v(t) of the noise with integral |v|^2 dt = 1, so that the integral of v . dW is a standard normal,
its reach. A path is bridged to a chosen reach one step at a time, and is otherwise Brownian. Drawing that reach from
N(c, 1) is the same as giving the noise the drift c v, whose likelihood ratio is known at every time.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bsde_rl.noise import Noise
from bsde_rl.paths.grid import Grid
from bsde_rl.paths.increments import Increment, draw
from bsde_rl.problem.cost import Cost
from bsde_rl.problem.problem import Problem

_BRIDGE, _NUMBER, _PART = Cost(8e-5, 8e-9), 2e-9, 1e-8  # of a step, and of each number and each part in a row
_RAYS_A_NUMBER = 100  # whose products with the noise cost as much as one more pass over it
_TINY = 1e-30
_EDGE = 1e-12  # keeps quantiles finite


@dataclass(frozen=True)
class Rays:
    changes: Tensor  # (pieces - 1,): the times between which each direction is constant
    table: Tensor  # (pieces, rays, noise_dim), of unit norm over the whole horizon

    def __len__(self) -> int:
        return self.table.shape[1]

    def select(self, rays: Tensor) -> "Rays":
        return Rays(self.changes, self.table[:, rays])

    def piece(self, t: Tensor, dt: Tensor) -> Tensor:
        return torch.bucketize((t + dt / 2).contiguous(), self.changes)


class _Bridge:
    """The rays as they lie on one grid."""

    def __init__(self, problem: Problem, grid: Grid, rays: Rays) -> None:
        self.problem, self.grid, self.table = problem, grid, rays.table.to(problem.dtype)
        self.pieces = rays.piece(grid.times[:-1], grid.dt)
        weights = rays.table.double().square().sum(-1)[self.pieces] * grid.dt[..., None]
        self.norms = weights.sum(0).clamp(min=_TINY).sqrt()  # (groups, rays)
        self.shares = weights / self.norms.square()  # (steps, groups, rays): of the reach's variance

    def increments(self, ray: Tensor, reach: Tensor, noise: Noise) -> Iterator[Increment]:
        """For paths of shape (groups, rows), each with its ray and its reach."""
        dtype, ahead = self.problem.dtype, self.shares.flip(0).cumsum(0).flip(0)
        due = self.shares / ahead.clamp(min=_TINY)  # this step's part of the reach that is left
        by_step = torch.stack(
            [due, (1 - due).clamp(min=0).sqrt() - 1, self.grid.dt[..., None] / self.shares.clamp(min=_TINY)], 1
        )
        left, norm = reach.to(dtype), self.norms.gather(1, ray).to(dtype)[..., None]
        for piece, dt, numbers in zip(self.pieces, self.grid.dt, by_step.to(dtype), strict=True):
            direction, increment = self.table[piece[:, None], ray] / norm, draw(self.problem, dt, ray.shape[1], noise)
            part, shrink, inverse_speed = numbers.gather(2, ray.expand(3, -1, -1))
            drawn = (direction * increment.dw).sum(-1)
            change = torch.addcmul(part * left, shrink, drawn)
            left = left - drawn - change
            increment.dw.addcmul_(direction, (change * inverse_speed)[..., None])
            yield increment


def along_rays(
    problem: Problem, grid: Grid, rays: Rays, ray: Tensor, reach: Tensor, noise: Noise
) -> Iterator[Increment]:
    return _Bridge(problem, grid, rays).increments(ray, reach, noise)


@dataclass(frozen=True)
class Mixture:
    """Paths drift along one of these rays each. The first part has no drift, which bounds every weight."""

    rays: Rays
    ray: Tensor  # (parts,)
    centre: Tensor  # (parts,): the mean reach
    share: Tensor  # (parts,)

    def _parts(self, uniform: Tensor) -> tuple[Tensor, Tensor]:
        """The part of each path, and a uniform number within it."""
        ends = self.share.cumsum(0)
        part = torch.bucketize(uniform, ends[:-1])
        return part, (1 - (ends[part] - uniform) / self.share[part]).clamp(_EDGE, 1 - _EDGE)

    def cost(self, problem: Problem) -> Cost:
        numbers = problem.noise_dim * (1 + len(self.rays) / _RAYS_A_NUMBER)
        return _BRIDGE.plus(Cost(0.0, _NUMBER * numbers + _PART * len(self.share)))

    def drift(self, t: Tensor, dt: Tensor, uniform: Tensor) -> Tensor:
        """Of the noise, for paths of shape (groups, rows)."""
        part = self._parts(uniform)[0]
        return self.rays.table[self.rays.piece(t, dt)[:, None], self.ray[part]] * self.centre[part][..., None]

    def stream(self, problem: Problem, grid: Grid, uniform: Tensor, noise: Noise) -> Iterator[Increment]:
        """Each path's part and reach come from its uniform number, so strata in those are strata in both."""
        bridge, (part, within) = _Bridge(problem, grid, self.rays), self._parts(uniform)
        increments = bridge.increments(self.ray[part], self.centre[part] + torch.special.ndtri(within), noise)
        if len(self.share) == 1:
            yield from increments
            return
        # The density of the mixture over that of plain noise is the sum of share exp(c reach - c^2 variance / 2).
        logs, log_density = self.share.log().expand(*uniform.shape, -1), torch.zeros_like(uniform)
        pull = (self.centre / bridge.norms[:, self.ray])[:, None]
        for increment, piece, shares in zip(increments, bridge.pieces, bridge.shares, strict=True):
            moved = (increment.dw @ bridge.table[piece].mT)[..., self.ray]
            logs = torch.addcmul(logs - (self.centre.square() * shares[:, self.ray] / 2)[:, None], pull, moved)
            before, log_density = log_density, logs.logsumexp(-1)
            yield replace(increment, log_likelihood=before - log_density)


def strata(blocks: int, size: int, noise: Noise) -> Tensor:
    """Uniform numbers, (blocks, size), of which each block has one in every stratum. The strata shift at random."""
    within = torch.arange(size, device=noise.device) + noise.uniform(blocks, size)
    return (within / size + noise.uniform(blocks, 1)) % 1
