"""Euler's steps on several grids at once, along the same Brownian paths."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bsde_rl.methods.picard.functions import Functions
from bsde_rl.noise import Noise


@dataclass(frozen=True)
class Euler:
    """Points have shape (grids, ..., rows, d). All the points of one row share their noise."""

    functions: Functions
    grids: tuple[int, ...]  # the steps that each grid takes over any span of time; each divides the first
    noise: Noise
    tilt: Tensor | None = None  # a drift of the noise, of shape (noise_dim,)
    spread: float = 1.0  # multiplies the noise

    def normal(self, rows: int) -> Tensor:
        problem = self.functions.problem
        self.functions.meter.add_normals(rows * problem.noise_dim)
        return self.noise.normal(rows, problem.noise_dim, dtype=problem.dtype)

    def walk(self, t: Tensor, x: Tensor, end: Tensor, mirrored: bool = False) -> Tensor:
        """The points at time `end`. If mirrored, the axis before the rows has length 2 and takes dw and -dw."""
        finest = self.grids[0]
        dt = (end - t) / finest
        length = dt.to(x.dtype)[:, None]
        deviation = self.spread * length.sqrt()
        if mirrored:
            deviation = torch.stack([deviation, -deviation])
        push = None if self.tilt is None else self.tilt.to(x.dtype) * length
        points = list(x)
        gathered: dict[int, Tensor] = {}  # for each grid, the noise since its last step
        for done in range(1, finest + 1):
            normal = self.normal(len(t))
            dw = deviation * normal if push is None else torch.addcmul(push, deviation, normal)
            for grid, steps in enumerate(self.grids):
                stride = finest // steps
                gathered[grid] = gathered[grid] + dw if grid in gathered else dw
                if done % stride == 0:
                    start = t + (done - stride) * dt
                    points[grid] = self._step(start, points[grid], stride * length, gathered.pop(grid))
        return torch.stack(points)

    def _step(self, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        """x + drift dt + sigma dw."""
        x = x.contiguous()
        return torch.addcmul(x, self.functions.drift(t, x), dt).add_(self.functions.diffuse(t, x, dw))
