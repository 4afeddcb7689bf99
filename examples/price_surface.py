"""One training prices a call at every spot, volatility and strike: the last two are states with no noise."""

import torch
from matplotlib import pyplot

from bsde_rl import Box, Equation, solve


class Calls(Equation):
    """x is (spot, volatility, strike)."""

    def __init__(self, rate=0.05):
        super().__init__(x0=[100.0, 0.2, 100.0], horizon=1.0, noise_dim=1)
        self.rate = rate

    def drift(self, t, x):
        return self.rate * x * torch.tensor([1.0, 0.0, 0.0])

    def diffuse(self, t, x, dw):
        return x[:, :1] * x[:, 1:2] * dw * torch.tensor([1.0, 0.0, 0.0])

    def driver(self, t, x, y, z):
        return -self.rate * y

    def terminal(self, x):
        return (x[:, 0] - x[:, 2]).relu()


if __name__ == "__main__":
    solution = solve(Calls(), region=Box([80, 0.15, 90], [120, 0.35, 110]), tolerance=3e-3)
    print(solution.status, solution.region_accuracy)
    refined = solution.refine(torch.tensor([110.0, 0.2, 100.0]))
    print(f"price at spot 110 = {refined.value:.3f} ± {refined.error:.1g}")
    solution.save("outputs/calls")

    figure, axes = pyplot.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
    spots = torch.linspace(80, 120, 81)
    for volatility, strike in ((0.15, 100), (0.35, 100), (0.25, 90), (0.25, 110)):
        x = torch.stack([spots, torch.full_like(spots, volatility), torch.full_like(spots, strike)], dim=-1)
        gradient = solution.gradient(0.0, x)
        for panel, curve in zip(axes, (solution.u(0.0, x), gradient[:, 0], gradient[:, 1]), strict=True):
            panel.plot(spots, curve, label=f"volatility {volatility}, strike {strike}")
    for panel, title in zip(axes, ("Price", "Delta", "Vega"), strict=True):
        panel.set(title=title, xlabel="spot")
    axes[0].legend(frameon=False, fontsize=8)
    figure.savefig("outputs/calls/surface.png", dpi=100)
