"""What exercise at any time is worth beyond exercise on the dates that stand in for it.

Where it is best to stop, holding on loses the payoff's carry: q = -(h_t + Lh + f) a unit of time. A path that lands
there at a random time waits half a period for the next date. One that diffuses there loses as much as in a quarter
of one, which is the variance of a Gaussian walk's overshoot.

That law needs a smooth payoff. At a cap, a ridge or a jump it is best to stop on the spot, which dates miss by that
overshoot itself, so all that is known is a bound of order the root of the period.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from bsde_rl.margins import ABRUPT_WAIT, DIFFUSING_WAIT, OVERSHOOT, QUANTILE, UNSURE_WAIT
from bsde_rl.methods.actor_critic.choices import find_choices
from bsde_rl.methods.actor_critic.critic import Critic, NoCritic
from bsde_rl.methods.actor_critic.newton import walk
from bsde_rl.methods.actor_critic.planner import MOST_CHANCES
from bsde_rl.methods.actor_critic.sampler import NewtonSampler
from bsde_rl.noise import Noise
from bsde_rl.paths.flow import uneventful
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import draw
from bsde_rl.paths.mirrors import reflect
from bsde_rl.paths.rollout import rows_at_once
from bsde_rl.problem.problem import slopes
from bsde_rl.sampling.terms import ErrorTerm

_PAIRS = 8  # of mirrored paths, for the carry at one point
_SAMPLES = 2
_LINE_POINTS, _LINE_REACH = 65, 4.0  # on a line through a stop, out to this many of a period's moves to either side
_SHARP = 0.2  # of the largest rise between two points: at a smooth peak the rises change by 0.06 of it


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


def _is_sharp(payoff: _Payoff, t: Tensor, x: Tensor, period: Tensor, noise: Noise) -> Tensor:
    """Whether the payoff has a concave kink or a jump near each point. A mirror makes one of any slope."""
    problem, x = payoff.problem.precise(), x.double()[:, None]
    move = problem.diffuse(t, x, draw(problem, period, 1, noise).dw)
    line = x + move * torch.linspace(-_LINE_REACH, _LINE_REACH, _LINE_POINTS).to(x)[:, None]
    line = reflect(problem, uneventful(line), t, line)[1]
    rises = torch.stack([problem.ask(item, "payoff", t, line) for item in problem.agenda.american]).amax(0).diff()
    return (-rises.diff()).nan_to_num(0.0).amax(1) > _SHARP * rises.abs().nan_to_num(0.0).amax(1)


@torch.no_grad()
def waiting_sample(sampler: NewtonSampler, steps: int, noise: Noise) -> tuple[Tensor, Tensor, float]:
    """For each path that stops, the least and the most that it may have lost by waiting, weighted. And the work."""
    problem, payoff = sampler.critic.problem, _Payoff(sampler.critic)
    grid = make_grid(problem, steps, sampler.t)
    choices, work = find_choices(sampler, grid, noise)
    stops, dates = choices.select(choices.first), grid.times.new_tensor([0.0, *problem.agenda.chances])
    t, length = grid.times[stops.position, 0], grid.dt[stops.position, 0]
    period = t - dates[(torch.bucketize(t, dates) - 1).clamp(min=0)].clamp(min=sampler.t)
    if not len(t):
        return t, t, work
    at_once = max(1, rows_at_once(problem) // (2 * _PAIRS))
    parts = list(zip(*(column.split(at_once) for column in (t, stops.x, length, period)), strict=True))
    carry = torch.cat([_carry(payoff, torch.stack([t, t + dt / 2]), x, sampler, noise) for t, x, dt, _ in parts])
    sharp = torch.cat([_is_sharp(payoff, t, x, period, noise.branch(len(t))) for t, x, _, period in parts])
    least = torch.where(sharp, 0.0, DIFFUSING_WAIT * carry * period)
    most = torch.where(stops.abrupt, ABRUPT_WAIT, DIFFUSING_WAIT) * carry * period
    most = torch.where(sharp, torch.maximum(most, OVERSHOOT * stops.approach * period.sqrt()), most)
    return stops.weight * least, stops.weight * most, work + sampler.critic.cost(2 * _PAIRS * len(t), 1)


@dataclass
class Waiting(ErrorTerm):
    name = "dates"
    remedy = (
        "The dates that stand in for exercise at any time are too few: raise N. If the payoff has a cap or a jump at "
        "which it is best to stop, write that as an Absorb."
    )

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

    @property
    def mendable(self) -> float:
        """The part of the bound that another stage, with more dates, may remove."""
        return self.bound if len(self.sampler.critic.problem.agenda.chances) < MOST_CHANCES else 0.0

    def survey(self) -> None:
        samples = [waiting_sample(self.sampler, self.steps, self.noise) for _ in range(_SAMPLES)]
        leasts, mosts, works = zip(*samples, strict=True)
        least, most = torch.cat(leasts) / _SAMPLES, torch.cat(mosts) / _SAMPLES
        # The noise and the asymptotic law's own error are independent.
        dates = sum(time > self.sampler.t for time in self.sampler.critic.problem.agenda.chances)
        unsure = math.hypot(UNSURE_WAIT * most.sum() / dates**0.5, QUANTILE * most.norm())
        self.lowest, self.highest = max(least.sum().item() - unsure, 0.0), most.sum().item() + unsure
        self.spent = sum(works)

    def state(self) -> list[float]:
        return [self.lowest, self.highest, self.spent]

    def restore(self, state: list[float]) -> None:
        self.lowest, self.highest, self.spent = state
