"""Where training's paths start: at x0, or anywhere in a region at any time."""

import torch
from torch import Tensor

from bsde_rl.noise import Noise
from bsde_rl.paths.domain import pulled_inside
from bsde_rl.problem.problem import Problem
from bsde_rl.problem.region import Box

_SPREAD_SHARE = 0.5  # of the starts are scaled and shifted as a whole
_X0_SHARE = 0.03  # of the starts are x0 itself, where the value is reported
_LATEST_START = 0.99  # of the horizon, so that no step is empty


def starts(problem: Problem, region: Box | None, groups: int, rows: int, noise: Noise) -> tuple[Tensor, Tensor]:
    """Times (groups,) and points (groups, rows, d)."""
    if region is None:
        return problem.x0.new_zeros(groups, dtype=torch.float64), problem.x0.expand(groups, rows, -1)
    position = 2 * noise.uniform(groups, rows, problem.dim) - 1
    # In high dimension uniform points lie on a thin shell, and users ask about the centre, the corners and the
    # diagonal too. So some of the points are scaled and shifted as a whole.
    size, shift, choice = noise.uniform(3, groups, rows, 1)
    spread = position * size.square() * 3 + (2 * shift - 1) ** 3 * 1.2
    x = region.place(torch.where(choice < 1 - _SPREAD_SHARE, position, spread.clamp(-1, 1))).to(problem.dtype)
    x = torch.where(choice < _X0_SHARE, problem.x0, x)
    t = (2 * noise.uniform(groups) - 1).clamp(0, _LATEST_START) * problem.horizon  # half of them start at t = 0
    t = t * (not problem.stationary)
    return t, pulled_inside(problem, t, x, noise)
