"""A path-dependent payoff: an Asian call. The second state accumulates the average and has no noise of its own."""

import torch

from bsde_rl import Equation, solve


class AsianCall(Equation):
    def __init__(self, strike=100.0, volatility=0.2, rate=0.05):
        super().__init__(x0=[100.0, 0.0], horizon=1.0, noise_dim=1)
        self.strike, self.volatility, self.rate = strike, volatility, rate

    def drift(self, t, x):
        return torch.stack([self.rate * x[:, 0], x[:, 0] / self.horizon], dim=-1)

    def diffuse(self, t, x, dw):
        return torch.cat([self.volatility * x[:, :1] * dw, torch.zeros_like(dw)], dim=-1)

    def driver(self, t, x, y, z):
        return -self.rate * y

    def terminal(self, x):
        return (x[:, 1] - self.strike).relu()


if __name__ == "__main__":
    option = AsianCall()
    solution = solve(option)
    delta = solution.gradient(0.0, option.x0[None])[0, 0]
    print(f"price = {solution.value:.4f} ± {solution.error:.1g} ({solution.status}), delta = {delta:.3f}")
