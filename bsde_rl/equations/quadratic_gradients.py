"""The benchmark with quadratic growth in z of E, Han and Jentzen (2017), with |x|^2 / d as in their code."""

from torch import Tensor

from bsde_rl.equations import parameters
from bsde_rl.equations.benchmark import Benchmark, squared_length


class QuadraticGradients(parameters.QuadraticGradients, Benchmark):
    def diffuse(self, t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        return dw

    def driver(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        """|z|^2 and the source that makes sin(phase^power) the solution, from its derivatives in the phase."""
        mean_square = squared_length(x) / self.dim
        phase = self.horizon - t + mean_square
        angle = phase**self.power
        speed = self.power * angle / phase
        first = speed * angle.cos()
        second = (self.power - 1) * first / phase - speed * speed * angle.sin()
        return squared_length(z) - (4 * first * first + 2 * second) * mean_square / self.dim

    def terminal(self, x: Tensor) -> Tensor:
        return ((squared_length(x) / self.dim) ** self.power).sin()

    def exact(self, t: Tensor, x: Tensor) -> Tensor:
        return ((self.horizon - t + squared_length(x) / self.dim) ** self.power).sin()
