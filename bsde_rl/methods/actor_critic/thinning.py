"""Walk in legs, and leave behind after each the paths that have ended or weigh little.

Each leg closes on the critic, so the legs' corrections add up to the whole one. A light path goes on by chance, with
its weight raised to match.
"""

from dataclasses import replace
from itertools import pairwise

import torch
from torch import Tensor

from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.newton import Outcome, walk
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import Grid
from bsde_rl.paths.increments import stream

_LIGHT = 0.2  # of a path's first weight
_MOST_LEGS, _FEWEST_STEPS = 12, 3  # of the coarsest grid in a leg, since each leg reads the critic once more


def leg_ends(coarsest: Grid) -> Tensor:
    """Times that every grid of the ladder holds."""
    legs = max(1, min(_MOST_LEGS, coarsest.steps // _FEWEST_STEPS))
    return coarsest.times[[coarsest.steps * leg // legs for leg in range(legs + 1)], 0]


def walk_thinning(
    critic: Critic, grid: Grid, ends: Tensor, x: Tensor, noise: Noise, coupled: bool
) -> tuple[list[Outcome], float]:
    """As `walk` for one group, and the share of its steps that were taken."""
    rows, points = torch.arange(x.shape[1], device=x.device), [x] * (1 + coupled)
    weights, taken = grid.times.new_ones(len(points), x.shape[1]), 0
    totals = grid.times.new_zeros(5, *weights.shape)
    for first, last in pairwise(torch.bucketize(ends, grid.times[:, 0].contiguous()).tolist()):
        leg = replace(grid, times=grid.times[first : last + 1])
        outcomes = walk(critic, leg, points, stream(critic.problem, leg, len(rows), noise), coupled)
        found = torch.stack([torch.cat(column) for column in zip(*(item[:6] for item in outcomes), strict=True)])
        counted = slice(0 if first == 0 else 1, 5 if last == grid.steps else 4)  # V at the start, and g at the end
        totals[counted, :, rows] += found[counted] * weights
        weights, taken = weights * found[5], taken + len(rows) * (leg.steps + 1)
        chance = (weights.amax(0) / _LIGHT).clamp(max=1).nan_to_num(1.0)
        kept = noise.uniform(len(rows)) < chance
        rows, weights, points = rows[kept], (weights / chance)[:, kept], [item.end[:, kept] for item in outcomes]
        if not len(rows):
            break
    nothing = torch.zeros_like(totals[0, :1])
    return [Outcome._make([*own[:, None], nothing, x]) for own in totals.unbind(1)], taken / (x.shape[1] * grid.steps)
