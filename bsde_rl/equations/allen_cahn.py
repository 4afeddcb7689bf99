"""The Allen-Cahn benchmark of E, Han and Jentzen (2017, arXiv 1706.04702)."""

import math

import torch
from torch import Tensor

from bsde_rl.equations import parameters
from bsde_rl.equations.benchmark import Benchmark, squared_length


class AllenCahn(parameters.AllenCahn, Benchmark):
    def diffuse(self, t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        return math.sqrt(2) * dw

    def driver(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return y - y**3

    def terminal(self, x: Tensor) -> Tensor:
        return 1 / (2 + 0.4 * squared_length(x))

    def reference(self) -> float | None:
        """From the radial equation, if two resolutions agree on it."""
        coarse, fine = self._radial_value(80, 400), self._radial_value(110, 800)
        return fine if math.isclose(coarse, fine, rel_tol=1e-6) else None

    def published_reference(self) -> float | None:
        return 0.052802 if self.as_published else None

    def _radial_value(self, degree: int, steps: int) -> float:
        """Chebyshev collocation in ln(1 + |x|^2 / 5), with Strang splitting between the two exact flows."""
        index = torch.arange(degree + 1, dtype=torch.float64)
        end = math.log1p(2 * self.horizon * (math.sqrt(self.dim) + 9) ** 2 / 5) + 1
        node = end * (1 - (math.pi * index / degree).cos()) / 2
        weight = (-1) ** index * torch.where(index % degree == 0, 2.0, 1.0)
        derivative = weight[:, None] / weight / (node[:, None] - node + torch.eye(degree + 1))
        derivative -= derivative.sum(1).diag()
        derivative /= 5 * node.exp()[:, None]
        radius = 5 * node.expm1()
        laplacian = 4 * radius[:, None] * derivative @ derivative + 2 * self.dim * derivative
        # Paths never get this far, so any smooth condition serves: this one holds for u proportional to g.
        laplacian[-1] = 0
        laplacian[-1, -1] = -2 * self.dim / (5 + radius[-1])
        dt = self.horizon / steps
        half_step, u = torch.linalg.matrix_exp(laplacian * dt / 2), 1 / (2 + 0.4 * radius)
        for _ in range(steps):
            u = half_step @ u
            u = half_step @ (u * math.exp(dt) / (1 + u * u * math.expm1(2 * dt)).sqrt())
        return float(u[0])
