"""The tuned model: a network and its control variates, bound to one problem."""

import torch
from torch import Tensor, nn

from bsde_rl.core.noise import Noise
from bsde_rl.core.problem import Problem
from bsde_rl.models.controls import Controls
from bsde_rl.models.network import Network, Reading, Shape


class Agent(nn.Module):
    def __init__(self, problem: Problem, shape: Shape, noise: Noise) -> None:
        super().__init__()
        self.problem, self.shape = problem, shape
        self.network, self.controls = Network(shape, noise), Controls(shape, noise)
        self.to(problem.dtype)

    def forward(self, t: Tensor, x: Tensor) -> tuple[Reading, Tensor]:
        """The critic's reading, and Z."""
        reading: Reading = self.network(t, x, *self.problem.payoff(x))
        return reading, self.problem.pull_back(t, x, reading.gradient)

    def martingale(self, reading: Reading, z: Tensor, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        """What the critic is expected to gain from this noise, with mean zero."""
        diagonal = None
        if self.problem.diagonal and not self.problem.additive:
            diagonal = self.problem.grouped("diffuse", t, x, x.new_ones(()).expand_as(x))
        increment: Tensor = self.controls(self.network, reading, z, t, dt, dw, diagonal)
        return increment

    @torch.no_grad()
    def start_value(self) -> float:
        x = self.problem.x0[None, None]
        return float(self(x.new_zeros(1, dtype=torch.float64), x)[0].value)

    def work(self, rows: int, steps: int) -> float:
        """What it costs to step this many paths, in the budget's units. It counts operations, not seconds."""
        shape = self.shape
        per_coordinate = 1 + 0.3 * shape.pools + shape.forms * (0.15 + shape.dim / 500)
        per_coordinate += 0 if self.problem.diagonal else shape.noise_dim / 250
        per_row = 8e-9 * (max(shape.dim, shape.noise_dim) * per_coordinate + 2 * shape.width)
        return steps * (7e-4 + rows * per_row)
