"""The steady state of a reaction in half a ball, with a Dirichlet wall and a Neumann wall."""

import math
from pathlib import Path

import torch
from matplotlib import pyplot

from bsde_rl import Absorb, ActorCritic, Box, InitialValue, Reflect, solve


class Vessel(InitialValue):
    def __init__(self, d=10):
        round_wall = Absorb(lambda t, x: 1 - x.norm(dim=-1), value=lambda t, x: 2 + x[:, 1])
        flat_wall = Reflect(lambda t, x: x[:, 0])
        super().__init__([0.3] + [0.0] * (d - 1), math.inf, events=[round_wall, flat_wall])

    def source(self, t, x, u, gradient):
        return -4 * u * u.abs()


def on_the_slice(first, second):
    return torch.nn.functional.pad(torch.stack([first, second], -1).flatten(0, -2), (0, 8))


if __name__ == "__main__":
    solution = solve(
        Vessel(), region=Box([0, -1] + [0] * 8, [1, 1] + [0] * 8), tolerance=1e-2, model=ActorCritic(budget=12)
    )
    print(f"u(x0) = {solution.value:.3f} ± {solution.error:.1g} ({solution.status})")

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(8, 3.6), layout="constrained", width_ratios=[2, 3])
    radius, angle = torch.meshgrid(torch.linspace(0, 0.999, 30), torch.linspace(-1.57, 1.57, 60), indexing="ij")
    first, second = radius * angle.cos(), radius * angle.sin()
    figure.colorbar(left.contourf(first, second, solution.u(0, on_the_slice(first, second)).view_as(first), 12))
    left.set(title="u on a slice", xlabel="x₁", ylabel="x₂", aspect="equal")
    along = torch.linspace(-0.999, 0.999, 101)
    wall = on_the_slice(0 * along, along)
    right.plot(along, solution.u(0, wall), label="network")
    checks = [solution.refine(point) for point in wall[15::70]]
    right.errorbar(
        along[15::70], [c.value for c in checks], [c.error for c in checks], fmt=".", capsize=3, label="refined"
    )
    right.set(title="u along the flat wall", xlabel="x₂")
    right.legend(frameon=False)
    Path("outputs").mkdir(exist_ok=True)
    figure.savefig("outputs/domain.png", dpi=100)
