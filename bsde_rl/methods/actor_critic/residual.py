"""By how much the critic misses the equation over one step. Training and estimation share this one formula.

    residual = V(end) - V(start) + integral of (f - tilt . Z) dt - martingale

Along paths that follow the tilt, its discounted sum has the mean u - V, up to terms quadratic in V's error.
"""

import torch
from torch import Tensor

from bsde_rl.paths.flow import Flow
from bsde_rl.paths.grid import Grid


def running_cost(driver: Tensor, tilt: Tensor | None, z: Tensor) -> Tensor:
    """The tilt earns tilt . Z through the drift that it gives x, which the driver must not count again."""
    return driver if tilt is None else driver - (tilt * z).sum(-1)


def residual(
    rise: Tensor | float, start_weight: Tensor, cost: Tensor, end_weight: Tensor, end_cost: Tensor, martingale: Tensor
) -> Tensor:
    """Elementwise. Both costs are of this step's tilt, and `rise` is V(end) - V(start)."""
    return start_weight * cost - martingale + end_weight * end_cost + rise


def summed_to_the_end(grid: Grid, rise: Tensor, cost: Tensor, end_cost: Tensor, martingale: Tensor) -> Tensor:
    """The residuals from each step to T, for all steps at once: the return less the critic.

    `rise` is g - V, which is what the single rises add up to. `end_cost` lacks the last step, which has no use for it.
    """
    shape = (*grid.dt.shape, *[1] * (cost.ndim - 2))
    start_weight, end_weight = (weight.to(cost.dtype).reshape(shape) for weight in (grid.start_weight, grid.end_weight))
    end_cost = torch.cat([end_cost, torch.zeros_like(cost[:1])])
    return rise + residual(0.0, start_weight, cost, end_weight, end_cost, martingale).flip(0).cumsum(0).flip(0)


def _carried_back(terms: Tensor, survival: Tensor) -> Tensor:
    """The sums S[n] = terms[n] + survival[n] S[n + 1], by doubling the reach of each in turn."""
    for reach in (2**power for power in range((len(terms) - 1).bit_length())):
        terms = torch.cat([torch.addcmul(terms[:-reach], survival[:-reach], terms[reach:]), terms[-reach:]])
        survival = torch.cat([survival[:-reach] * survival[reach:], survival[-reach:]])
    return terms


def summed_with_events(
    grid: Grid, flow: Flow, value: Tensor, last: Tensor, cost: Tensor, end_cost: Tensor, martingale: Tensor
) -> Tensor:
    """The same where paths may end. The holder has decided, and `last` is what follows the last step."""
    shape = (*grid.dt.shape, *[1] * (cost.ndim - 2))
    start_weight, end_weight = flow.weights(*(w.to(cost).reshape(shape) for w in (grid.start_weight, grid.end_weight)))
    rise = flow.continuing(torch.cat([value[1:], last[None]])) - value
    end_cost = torch.cat([end_cost, torch.zeros_like(cost[:1])])
    return _carried_back(residual(rise, start_weight, cost, end_weight, end_cost, martingale), flow.survival)
