"""The shortest equation: risk-averse value of a position in ten independent factors.

bsde-solve pde=custom pde.source=examples/minimal.py:RiskAverse pde.aversion=2
"""

import torch

from bsde_rl import Equation, solve


class RiskAverse(Equation):
    def __init__(self, aversion=1.0):
        super().__init__(x0=torch.ones(10), horizon=1.0)
        self.aversion = aversion

    def diffuse(self, t, x, dw):
        return 0.3 * dw

    def driver(self, t, x, y, z):
        return -self.aversion / 2 * z.square().sum(-1)

    def terminal(self, x):
        return x.sum(-1)


if __name__ == "__main__":
    solution = solve(RiskAverse())
    print(f"u(0, x0) = {solution.value:.4f} ± {solution.error:.1g} ({solution.status}); exactly 9.55")
