"""Fit what is linear in its weights by Gauss-Newton, before gradient descent.

Under a strong nonlinearity u lies far from the pilot's guess, and a half-learned policy throws paths far from
anything that the trunk has seen. The direct terms are linear in their weights and extrapolate well, so a few exact
steps on them alone, which amount to policy iteration, cross that distance safely.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.feature_critic import FeatureCritic
from bsde_rl.methods.actor_critic.loss import Batches, returns_less_critic, training_paths
from bsde_rl.methods.actor_critic.own_critic import ModuleCritic
from bsde_rl.methods.actor_critic.residual import summed_to_the_end, summed_with_events
from bsde_rl.noise import Noise
from bsde_rl.paths.rollout import Paths

_FEWEST_GROUPS, _MOST_GROUPS = 4, 12
_MOST_NUMBERS = 2**24  # in the Jacobian and the paths together
_MOST_STEPS = 14
_SETTLED = 0.1  # of the loss: its change in one step
_NUDGE = 0.05  # of a step's move, for slopes by differences
# Losses, on the scale of u. From a poorer fit the trunk does worse than from zero.
_GOOD_FIT, _GOOD_STEERED_FIT = 0.06, 0.17

Terms = Callable[[Tensor, Tensor, Tensor], Tensor]  # from t, x and g to what each row of the weights multiplies in V


def _jacobian(critic: Critic, terms: Terms, paths: Paths) -> Tensor:
    """Of the residuals in the weights, leaving out the higher control variates and the change of tilt in a step."""
    problem, by_step = critic.problem, paths.dw.shape[:2]
    t, x, dt = paths.grid.times[:-1].flatten(), paths.x[:-1].flatten(0, 1), problem.column(paths.grid.dt.flatten())
    basis, (payoff, slope), reading = critic.time_basis(t).to(x.dtype), problem.payoff(x), critic(t, x)
    _, growth, tilt = problem.linearise(t, x, reading.value, reading.z)
    tilt = tilt if paths.tilt is None else tilt - paths.tilt.flatten(0, 1)

    def along(direction: Tensor) -> Tensor:
        move = _NUDGE * problem.diffuse(t, x, direction)
        up, down = (terms(t, x + shift, payoff + (slope * shift).sum(-1)) for shift in (move, -move))
        return (up - down) / (2 * _NUDGE)

    level = terms(t, x, payoff)
    parts = level, growth[..., None] * level + along(tilt * dt) / dt, along(paths.dw.flatten(0, 1))
    value, cost, martingale = (
        (part[..., None] * basis[:, None, None]).flatten(2).unflatten(0, by_step) for part in parts
    )
    last = torch.zeros_like(value[0])
    if problem.stationary:
        end = terms(paths.grid.times[-1], paths.x[-1], problem.terminal(paths.x[-1]))
        last = (end[..., None] * basis[0]).flatten(2)
    if paths.flow is None:
        return summed_to_the_end(paths.grid, last - value, cost, cost[1:], martingale).flatten(0, 2)
    following = torch.cat(
        [reading.value.unflatten(0, by_step)[1:], critic.beyond(paths.grid.times[-1], paths.x[-1])[None]]
    )
    flow = paths.flow.decided(following).map(lambda column: column[..., None])
    flow = flow._replace(cash=torch.zeros_like(flow.cash))
    return summed_with_events(paths.grid, flow, value, last, cost, cost[1:], martingale).flatten(0, 2)


def _fit(critic: Critic, weights: Tensor, terms: Terms, paths: Paths) -> float:
    """Take full steps and keep the best, since with a concave driver the first one overshoots. Returns its loss."""
    scale, best, previous = critic.scales.value_scale, (math.inf, weights.clone()), math.inf
    for _ in range(_MOST_STEPS):
        missed = (returns_less_critic(critic, paths) / scale).flatten().double()
        loss = missed.square().mean().sqrt().item()
        if loss < best[0]:
            best = loss, weights.clone()
        if not abs(loss - previous) > _SETTLED * loss:
            break
        jacobian, previous = (_jacobian(critic, terms, paths) / scale).double(), loss
        gram = jacobian.T @ jacobian
        # The ridge is on the scale of the noise, so it holds back what the data hardly determine.
        ridge = (1e-7 * gram.diagonal() + 10 * min(loss, 1) ** 2 * len(paths.dw) + 1e-12).diag()
        weights.sub_(torch.linalg.solve_ex(gram + ridge, jacobian.T @ missed).result.view_as(weights))
    weights.copy_(best[1])
    return best[0]


def _paths(critic: Critic, batches: Batches, noise: Noise, most_groups: int = _MOST_GROUPS) -> Paths:
    fitting = _MOST_NUMBERS // (
        batches.size * max(batches.steps, len(critic.problem.agenda.dates)) * (critic.problem.dim + 200)
    )
    groups = max(_FEWEST_GROUPS, min(most_groups, fitting))
    return training_paths(critic, replace(batches, extrapolated=False), groups, noise)[0]


@torch.no_grad()
def warm_start(critic: FeatureCritic, batches: Batches, noise: Noise, guide: Critic | None) -> None:
    """Fit on the guide's paths (or uncontrolled ones) and then on the fit's own. A poor fit is undone."""
    weights, terms = critic.network.direct, critic.network.direct_terms
    loss = _fit(critic, weights, terms, _paths(guide or critic, batches, noise))
    if batches.steered and guide is None and loss < 1:
        loss = _fit(critic, weights, terms, _paths(critic, batches, noise))
    if not loss < (_GOOD_STEERED_FIT if batches.steered or critic.problem.agenda.exercises else _GOOD_FIT):
        weights.zero_()


@torch.no_grad()
def level_table(critic: FeatureCritic, batches: Batches, noise: Noise) -> float:
    """Fit only the function of time that a table leaves open, and return the loss. More would add noise to it."""

    def constant(t: Tensor, x: Tensor, payoff: Tensor) -> Tensor:
        return critic.network.direct_terms(t, x, payoff)[..., :1]

    return _fit(critic, critic.network.direct[:1], constant, _paths(critic, batches, noise, _FEWEST_GROUPS))


@torch.no_grad()
def fit_level(critic: ModuleCritic, batches: Batches, noise: Noise) -> None:
    def constant(t: Tensor, x: Tensor, payoff: Tensor) -> Tensor:
        return critic.value_scale.expand(*payoff.shape, 1)

    _fit(critic, critic.levels, constant, _paths(critic, replace(batches, steered=0), noise))
