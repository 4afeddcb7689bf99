"""An American put, with the boundary of the stopping rule that comes with its price."""

from pathlib import Path

import torch
from matplotlib import pyplot

from bsde_rl import Equation, Exercise, solve


class Put(Equation):
    def __init__(self):
        super().__init__(x0=[36.0], horizon=1.0, events=[Exercise(lambda t, x: self.terminal(x))])

    def drift(self, t, x):
        return 0.06 * x

    def diffuse(self, t, x, dw):
        return 0.2 * x * dw

    def driver(self, t, x, y, z):
        return -0.06 * y

    def terminal(self, x):
        return (40 - x[:, 0]).relu()


if __name__ == "__main__":
    solution = solve(Put())
    print(f"put = {solution.value:.4f}, between {solution.lower:.4f} and {solution.upper:.4f} ({solution.status})")

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.2), layout="constrained")
    times, spots = torch.linspace(0.1, 0.995, 90), torch.linspace(30, 44, 281)[:, None]
    boundary = [spots[solution.stops(t, spots)].max() for t in times]
    left.fill_between(times, 30, boundary, alpha=0.4)
    left.set(title="The rule exercises in the shaded part", xlabel="t", ylabel="spot", ylim=(30, 41))
    for t in (0.25, 0.75, 1.0):
        right.plot(spots, solution.u(t, spots), label=f"t = {t}")
    right.set(title="Value", xlabel="spot")
    right.legend(frameon=False)
    Path("outputs").mkdir(exist_ok=True)
    figure.savefig("outputs/boundary.png", dpi=100)
