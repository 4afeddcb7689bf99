"""Your own network as the critic. The training, the correction and the error bar stay.

bsde-solve pde=hjb d=20 model.network=examples/own_network.py:Radial
"""

import torch
from torch import nn

from bsde_rl import ActorCritic, solve
from bsde_rl.equations import HJB


class Radial(nn.Module):
    """For a solution that depends on x through its length alone."""

    def __init__(self, d):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 32), nn.SiLU(), nn.Linear(32, 32), nn.SiLU(), nn.Linear(32, 1))

    def forward(self, t, x):
        return self.layers(torch.stack([t, x.square().mean(-1)], dim=-1))[:, 0]


if __name__ == "__main__":
    solution = solve(HJB(dim=20), model=ActorCritic(network=Radial))
    print(f"u(0, x0) = {solution.value:.4f} ± {solution.error:.1g} ({solution.status}); exactly 2.9210")
