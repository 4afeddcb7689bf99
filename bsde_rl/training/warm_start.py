"""Fit the network's direct terms by Gauss-Newton, before gradient descent.

Under a strong nonlinearity u lies far from the pilot's guess, and a half-learned policy throws paths far from
anything that the trunk has seen. The direct terms are linear in their weights and extrapolate well, so a few exact
steps on them alone, which amount to policy iteration, cross that distance safely.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from bsde_rl.core.noise import Noise
from bsde_rl.core.paths import Paths, node_weights
from bsde_rl.models.actor_critic import Agent
from bsde_rl.models.network import time_basis
from bsde_rl.training.returns import Sampling, residuals, training_paths

_GROUPS = 12
_MOST_STEPS = 14
# Losses, on the scale of u. From a poorer fit the trunk does worse than from zero.
_GOOD_FIT, _GOOD_STEERED_FIT = 0.06, 0.17


def _jacobian(agent: Agent, paths: Paths) -> Tensor:
    """Of the residuals in the direct weights, leaving out the higher control variates."""
    problem, network, steps = agent.problem, agent.network, paths.dw.shape[:2]
    t, x = paths.times[:-1].flatten(), paths.x[:-1].flatten(0, 1)
    basis, (payoff, slope) = time_basis(t, problem.horizon).to(x.dtype), problem.payoff(x)
    reading, z = agent(t, x)
    _, rate, tilt = problem.linearise(t, x, reading.value, z)
    tilt = tilt if paths.tilt is None else tilt - paths.tilt.flatten(0, 1)

    def terms(move: Tensor) -> Tensor:
        return network.direct_terms(t, basis, x + move, payoff + (slope * move).sum(-1))

    def along(direction: Tensor) -> Tensor:
        move = 0.05 * problem.grouped("diffuse", t, x, direction)
        return (terms(move) - terms(-move)) / 0.1

    level, dt = terms(torch.zeros_like(x)), problem.column(paths.times.diff(dim=0).flatten())
    pull = rate[..., None] * level + along(tilt * dt) / dt
    ahead, behind = (problem.column(weight.flatten()) for weight in node_weights(paths.times))
    onward, own = (ahead + behind) * pull - along(paths.dw.flatten(0, 1)), level + behind * pull
    onward, own = ((part[..., None] * basis[:, None, None]).flatten(2).unflatten(0, steps) for part in (onward, own))
    return (onward.flip(0).cumsum(0).flip(0) - own).flatten(0, 2)


def _fit(agent: Agent, paths: Paths) -> float:
    """Take full steps and keep the best, since with a concave driver the first one overshoots. Returns its loss."""
    network, best, previous = agent.network, (math.inf, agent.network.direct.clone()), math.inf
    for _ in range(_MOST_STEPS):
        residual = (residuals(agent, paths) / network.value_scale).flatten().double()
        loss = residual.square().mean().sqrt().item()
        if loss < best[0]:
            best = loss, network.direct.clone()
        if not abs(loss - previous) > 0.1 * loss:
            break
        jacobian, previous = (_jacobian(agent, paths) / network.value_scale).double(), loss
        gram = jacobian.T @ jacobian
        # The ridge is on the scale of the noise, so it holds back what the data hardly determine.
        ridge = (1e-7 * gram.diagonal() + 10 * min(loss, 1) ** 2 * len(paths.dw) + 1e-12).diag()
        step = torch.linalg.solve_ex(gram + ridge, jacobian.T @ residual).result
        network.direct.sub_(step.view_as(network.direct))
    network.direct.copy_(best[1])
    return best[0]


@torch.no_grad()
def warm_start(agent: Agent, sampling: Sampling, noise: Noise, guide: Agent | None) -> None:
    """Fit on the guide's paths (or uncontrolled ones) and then on the fit's own. A poor fit is undone."""
    sampling = replace(sampling, extrapolated=False)
    groups = max(4, min(_GROUPS, 2**24 // (sampling.batch * sampling.steps * (agent.problem.dim + 200))))
    loss = _fit(agent, training_paths(guide or agent, sampling, groups, noise)[0])
    if sampling.steered and guide is None and loss < 1:
        loss = _fit(agent, training_paths(agent, sampling, groups, noise)[0])
    if not loss < (_GOOD_STEERED_FIT if sampling.steered else _GOOD_FIT):
        agent.network.direct.zero_()
