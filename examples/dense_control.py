"""Quadratic control with a full sigma and a dense cost, held as plain tensors."""

import torch

from bsde_rl import Equation, solve


class DenseControl(Equation):
    def __init__(self, dim=10):
        super().__init__(x0=torch.linspace(-1, 1, dim), horizon=0.5)
        distance = (torch.arange(dim)[:, None] - torch.arange(dim)).abs()
        self.sigma = torch.linalg.cholesky(0.5**distance)
        self.cost = 1 / (1 + distance)

    def diffuse(self, t, x, dw):
        return dw @ self.sigma.T

    def driver(self, t, x, y, z):
        return -z.square().sum(-1) / 2

    def terminal(self, x):
        return (x @ self.cost * x).sum(-1)

    def reference(self):
        """Optional, and read by reports only."""
        cost, sigma = self.cost.double(), self.sigma.double()
        stretch = torch.eye(len(cost)) + 2 * self.horizon * sigma @ sigma.T @ cost
        return (self.x0 @ cost @ torch.linalg.solve(stretch, self.x0) + stretch.logdet() / 2).item()


if __name__ == "__main__":
    equation = DenseControl()
    solution = solve(equation)
    print(f"cost = {solution.value:.4f} ± {solution.error:.1g} ({solution.status}); exactly {equation.reference():.4f}")
