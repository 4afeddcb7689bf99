"""What a stationary problem's paths have still to earn when the span ends and V stands in for it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.newton import walk
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import stream
from bsde_rl.sampling.estimate import Tolerance
from bsde_rl.sampling.multilevel import Multilevel
from bsde_rl.sampling.terms import NEGLIGIBLE, ErrorTerm

_PATHS, _MOST_EXTENSIONS, _LONGER = 256, 5, 1.5


@torch.no_grad()
def long_enough(critic: Critic, x: Tensor, steps: int, tolerance: Tolerance, noise: Noise) -> Critic:
    """The span was found for idle paths from x0. A policy or another start may keep them alive for longer."""
    for extension in range(_MOST_EXTENSIONS):
        problem = critic.problem
        grid = make_grid(problem, round(steps * _LONGER**extension))
        outcome = walk(critic, grid, x.repeat(1, _PATHS, 1), stream(problem, grid, _PATHS, noise))[0]
        target = tolerance.target((outcome.critic + outcome.correction).mean().item(), critic.scales.value_scale.item())
        # One path that happens to live long says little.
        if not outcome.payoff.sort().values[:-1].mean() > NEGLIGIBLE * target:
            break
        critic = critic.bound_to(replace(problem, span=_LONGER * problem.span))
    return critic


@dataclass
class Truncation(ErrorTerm):
    name = "truncation"
    remedy = "Paths outlive the time for which they are followed. Give a discount, or a finite horizon."

    ladder: Multilevel

    @property
    def bound(self) -> float:
        return sum(level.size.mean * level.size.count for level in self.ladder.levels) / sum(
            level.size.count for level in self.ladder.levels
        )
