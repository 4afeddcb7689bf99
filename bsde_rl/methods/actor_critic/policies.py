"""What paths do under a critic. The best action is the tilt f_z, at the critic's y and z."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from bsde_rl.function import Reading
from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.paths.proposal import Mixture
from bsde_rl.paths.rollout import Decision, Policy, idle
from bsde_rl.problem.problem import Problem

SHARES = 4  # training steers some paths in every four
_LEAST_VALUE = 0.05  # of the variation of u, so that ln |V| stays finite


@dataclass(kw_only=True)
class Linearised(Decision):
    tilt: Tensor
    reading: Reading
    driver: Tensor
    growth: Tensor  # f_y


@dataclass
class Greedy:
    problem: Problem
    read: Callable[[Tensor, Tensor], Reading]

    def __call__(self, t: Tensor, x: Tensor, dt: Tensor) -> Linearised:
        reading = self.read(t, x)
        driver, growth, tilt = self.problem.linearise(t, x, reading.value, reading.z)
        return Linearised(tilt=tilt, reading=reading, driver=driver, growth=growth)


@dataclass
class FavourLargeValues(Greedy):
    """Importance sampling: push the noise up the slope of ln |V|, by a standard deviation a step at most."""

    value_scale: Tensor
    floor: Tensor | None = None  # from V at the start, so each rollout needs its own policy

    def __call__(self, t: Tensor, x: Tensor, dt: Tensor) -> Linearised:
        decision = super().__call__(t, x, dt)
        value = decision.reading.value
        if self.floor is None:
            self.floor = value.abs() + _LEAST_VALUE * self.value_scale
        push = decision.reading.z * (value / (value.square() + self.floor.square()))[..., None]
        decision.push = push / (push.square().sum(-1, keepdim=True) * self.problem.column(dt)).sqrt().clamp(min=1)
        return decision


def estimating_policy(critic: Critic) -> Greedy:
    if critic.heavy_tails:
        return FavourLargeValues(critic.problem, critic, critic.scales.value_scale)
    return Greedy(critic.problem, critic)


def training_policy(critic: Critic, steered: int) -> Policy[Decision]:
    """The tilt on this many paths in every four."""
    problem, greedy = critic.problem, Greedy(critic.problem, critic)

    def policy(t: Tensor, x: Tensor, dt: Tensor) -> Decision:
        chosen = (torch.arange(x.shape[1], device=x.device) % SHARES < steered)[:, None]
        limit = problem.column(problem.horizon**0.5 / dt)  # a young policy must not throw a path far in one step
        return Decision(tilt=greedy(t, x, dt).tilt.clamp(-limit, limit) * chosen)

    return policy if steered else idle


def exploring(policy: Policy[Decision], mixture: Mixture, uniform: Tensor) -> Policy[Decision]:
    """Add each path's own drift from the mixture to the tilt. The residual is right under any tilt."""

    def driven(t: Tensor, x: Tensor, dt: Tensor) -> Decision:
        tilt, drift = policy(t, x, dt).tilt, mixture.drift(t, dt, uniform).to(x)
        return Decision(tilt=drift if tilt is None else tilt + drift)

    return driven
