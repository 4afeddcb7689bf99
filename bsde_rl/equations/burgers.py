"""The Burgers-type benchmark of E, Han and Jentzen (2017), with sigma = d as in their code."""

from torch import Tensor

from bsde_rl.equations import parameters
from bsde_rl.equations.benchmark import Benchmark


class Burgers(parameters.Burgers, Benchmark):
    def diffuse(self, t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        return self.dim * dw

    def driver(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return (y - (2 + self.dim) / (2 * self.dim)) * z.sum(-1)

    def terminal(self, x: Tensor) -> Tensor:
        return (self.horizon + x.mean(-1)).sigmoid()

    def exact(self, t: Tensor, x: Tensor) -> Tensor:
        return (t + x.mean(-1)).sigmoid()
