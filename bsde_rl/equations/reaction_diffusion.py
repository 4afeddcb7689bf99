"""The oscillating reaction-diffusion benchmark of E, Han and Jentzen (2017, arXiv 1706.04702)."""

import math

from torch import Tensor

from bsde_rl.equations import parameters
from bsde_rl.equations.benchmark import Benchmark


class ReactionDiffusion(parameters.ReactionDiffusion, Benchmark):
    def _wave(self, x: Tensor) -> Tensor:
        return (x.sum(-1) / math.sqrt(self.dim)).sin()

    def _target(self, t: Tensor, x: Tensor) -> Tensor:
        return self.level + self._wave(x) * ((t - self.horizon) / 2).exp()

    def diffuse(self, t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        return dw

    def driver(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return (y - self._target(t, x)).square().clamp(max=1)

    def terminal(self, x: Tensor) -> Tensor:
        return self.level + self._wave(x)

    def exact(self, t: Tensor, x: Tensor) -> Tensor:
        return self._target(t, x)
