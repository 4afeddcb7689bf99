"""What exercise at any time is worth beyond exercise on the dates that stand in for it.

Where it is best to stop, holding on loses the payoff's carry: q = -(h_t + Lh + f) a unit of time. A path that lands
there at a random time waits half a period for the next date. One that diffuses there loses as much as in a quarter
of one, which is the variance of a Gaussian walk's overshoot.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from bsde_rl.margins import ABRUPT_WAIT, DIFFUSING_WAIT, QUANTILE, UNSURE_WAIT
from bsde_rl.methods.actor_critic.choices import find_choices
from bsde_rl.methods.actor_critic.critic import Critic, NoCritic
from bsde_rl.methods.actor_critic.newton import walk
from bsde_rl.methods.actor_critic.sampler import NewtonSampler
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import draw
from bsde_rl.paths.rollout import rows_at_once
from bsde_rl.problem.problem import slopes
from bsde_rl.sampling.terms import ErrorTerm

_PAIRS = 8  # of mirrored paths, for the carry at one point
_SAMPLES = 2


class _Payoff(NoCritic):
    """V = h, with no dates."""

    def __init__(self, other: Critic) -> None:
        super().__init__(other)
        agenda = other.problem.agenda.only(lambda item: item.dates is None)
        self.problem = replace(other.problem, agenda=replace(agenda, chances=()))

    forward, jump_gain = Critic.forward, Critic.jump_gain

    def differentiate(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Any]:
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            payoff = torch.stack([self.problem.ask(item, "payoff", t, x) for item in self.problem.agenda.american])
            return payoff.detach().amax(0), slopes(payoff.amax(0), x)[0], None


def _carry(payoff: _Payoff, times: Tensor, x: Tensor, sampler: NewtonSampler, noise: Noise) -> Tensor:
    """At each point, over the step between its two times."""
    grid = replace(sampler.grid(sampler.coarsest), times=times)
    increments = draw(payoff.problem, grid.dt, _PAIRS, noise).mirror()
    gain = walk(payoff, grid, x[:, None].repeat(1, 2 * _PAIRS, 1), iter(increments))[0].correction
    return (-gain.mean(1) / grid.dt[0]).clamp(min=0)


@torch.no_grad()
def waiting_sample(sampler: NewtonSampler, steps: int, noise: Noise) -> tuple[Tensor, Tensor, float]:
    """For each path that stops: the carry of one period, weighted, and whether it came abruptly. And the work."""
    problem, payoff = sampler.critic.problem, _Payoff(sampler.critic)
    grid = make_grid(problem, steps, sampler.t)
    choices, work = find_choices(sampler, grid, noise)
    stops, dates = choices.select(choices.first), grid.times.new_tensor([0.0, *problem.agenda.chances])
    t, length = grid.times[stops.position, 0], grid.dt[stops.position, 0]
    period = t - dates[(torch.bucketize(t, dates) - 1).clamp(min=0)].clamp(min=sampler.t)
    times, at_once = torch.stack([t, t + length / 2]), max(1, rows_at_once(problem) // (2 * _PAIRS))
    parts = zip(times.split(at_once, 1), stops.x.split(at_once), strict=True)
    carry = torch.cat([_carry(payoff, own, x, sampler, noise) for own, x in parts]) if len(t) else t
    return stops.weight * carry * period, stops.abrupt, work + sampler.critic.cost(2 * _PAIRS * len(t), 1)


@dataclass
class Waiting(ErrorTerm):
    name = "dates"
    remedy = "The dates that stand in for exercise at any time are too few: raise model.budget or N."

    sampler: NewtonSampler
    steps: int
    noise: Noise
    lowest: float = 0.0
    highest: float = 0.0
    spent: float = 0.0

    @property
    def work(self) -> float:
        return self.spent

    @property
    def shift(self) -> float:
        return (self.highest + self.lowest) / 2

    @property
    def bound(self) -> float:
        return (self.highest - self.lowest) / 2

    @property
    def floor(self) -> float:
        return self.bound

    def survey(self) -> None:
        losses, abrupts, works = zip(
            *(waiting_sample(self.sampler, self.steps, self.noise) for _ in range(_SAMPLES)), strict=True
        )
        loss, abrupt = torch.cat(losses) / _SAMPLES, torch.cat(abrupts)
        least, most = DIFFUSING_WAIT * loss, torch.where(abrupt, ABRUPT_WAIT, DIFFUSING_WAIT) * loss
        # The noise and the asymptotic law's own error are independent.
        dates = sum(time > self.sampler.t for time in self.sampler.critic.problem.agenda.chances)
        unsure = math.hypot(UNSURE_WAIT * most.sum() / dates**0.5, QUANTILE * most.norm())
        self.lowest, self.highest = max(least.sum().item() - unsure, 0.0), most.sum().item() + unsure
        self.spent = sum(works)

    def state(self) -> list[float]:
        return [self.lowest, self.highest, self.spent]

    def restore(self, state: list[float]) -> None:
        self.lowest, self.highest, self.spent = state
