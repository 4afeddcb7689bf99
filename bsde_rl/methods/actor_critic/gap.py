"""By how much the best stopping rule can beat ours.

Along paths that never stop, each of our choices may lose against the other one, where going on is worth what it earns
under our rule. Andersen and Broadie's bound is at most the expected sum of those losses, where a missed stop counts
only beyond what was given up to get there. Nested paths measure each loss. Their noise can only raise its mean, which
is the safe side.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from bsde_rl.margins import CLEAR_CHOICE, COSTLY_DELAY, EVEN_CHOICES, QUANTILE
from bsde_rl.methods.actor_critic.choices import Choices, find_choices
from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.newton import walk
from bsde_rl.methods.actor_critic.sampler import NewtonSampler
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import Grid, make_grid
from bsde_rl.paths.increments import stream
from bsde_rl.paths.rollout import rows_at_once
from bsde_rl.sampling.tally import Tally
from bsde_rl.sampling.terms import NEGLIGIBLE, ErrorTerm, Offer, Outlook

_POINTS, _MOST_POINTS = 384, 2**14  # in one sample, and in all
_ROUNDS = (8, 24, 96, 384, 1536, 6144)  # further nested paths, while a choice is in doubt
_NOISE_IN_A_LOSS = 0.3  # standard errors: by about this much noise raises a loss that is in doubt
_HARMLESS_NOISE, _MINOR_NOISE = 0.15, 0.25  # of the target, and of the gap
_NEAREST = 0.1  # of the choices count as near the boundary


def _corrections(critic: Critic, grid: Grid, points: Choices, paths: int, noise: Noise) -> tuple[Tensor, float]:
    """Of V at these points, (points, paths), and the work. Paths join on their date, and leave when they stop."""
    problem, total, work = critic.problem, grid.times.new_zeros(len(points.x) * paths), 0.0
    position, owner = points.position.repeat_interleave(paths), points.position[:0]
    x, weight, at_once = points.x[:0], total[:0], rows_at_once(problem, critic.hidden_numbers)
    for first, last in pairwise([*position.unique().tolist(), grid.steps]):
        joining = (position == first).nonzero()[:, 0]
        owner, x = torch.cat([owner, joining]), torch.cat([x, points.x[joining // paths]])
        weight, period = (
            torch.cat([weight, torch.ones_like(total[joining])]),
            replace(grid, times=grid.times[first : last + 1]),
        )
        for rows in (slice(row, row + at_once) for row in range(0, len(x), at_once)):
            outcome = walk(critic, period, x[None, rows], stream(problem, period, len(x[rows]), noise))[0]
            total[owner[rows]] += weight[rows] * outcome.correction[0]
            x[rows], weight[rows] = outcome.end[0], weight[rows] * outcome.weight[0]
            work += critic.cost(len(x[rows]), period.steps + 1)
        owner, x, weight = (item[weight > 0] for item in (owner, x, weight))
    return total.view(-1, paths), work


def _losses(critic: Critic, grid: Grid, points: Choices, target: float, noise: Noise) -> tuple[Tensor, float]:
    """Each times its weight."""
    sums, doubtful, work = (
        grid.times.new_zeros(3, len(points.x)),
        torch.arange(len(points.x), device=points.x.device),
        0.0,
    )
    for paths in _ROUNDS:
        found, own_work = _corrections(critic, grid, points.select(doubtful), paths, noise)
        sums[:, doubtful] += torch.stack([torch.ones_like(found), found, found.square()]).sum(2)
        (count, mean, square), work = (sums[0], *(sums[1:] / sums[0])), work + own_work
        margin, standard_error = points.margin - mean, ((square - mean.square()) / (count - 1)).sqrt()
        loss = torch.where(points.margin >= 0, -margin, margin - COSTLY_DELAY * points.forgone)
        doubtful = doubtful[(loss.abs() < CLEAR_CHOICE * standard_error)[doubtful]]
        weighted = points.weight * loss.clamp(min=0)
        from_noise = _NOISE_IN_A_LOSS * (points.weight * standard_error)[doubtful].sum() / len(loss)
        if not from_noise > max(_HARMLESS_NOISE * target, _MINOR_NOISE * weighted.mean().item()):
            break
    return weighted, work


def _chances(choices: Choices) -> Tensor:
    """Most go to choices near the boundary, where mistakes are, and some anywhere, in case the critic is far off."""
    distance = choices.margin.abs().double().nan_to_num(0.0)
    near = distance.kthvalue(math.ceil(_NEAREST * len(distance))).values + torch.finfo(distance.dtype).tiny
    nearness = choices.weight / (1 + (distance / near).square())
    return torch.lerp(nearness / nearness.sum(), choices.weight / choices.weight.sum(), EVEN_CHOICES)


@torch.no_grad()
def gap_sample(sampler: NewtonSampler, steps: int, target: float, noise: Noise) -> tuple[Tensor, float]:
    """Numbers whose mean is the bound, and the work that they took."""
    grid = make_grid(sampler.critic.problem, steps, sampler.t)
    choices, work = find_choices(sampler, grid, noise)
    if not len(choices.x):
        return grid.times.new_zeros(_POINTS), work
    chance = _chances(choices)
    chosen = torch.bucketize(noise.uniform(_POINTS), chance.cumsum(0)[:-1])
    points = choices._replace(weight=choices.weight / chance).select(chosen)
    losses, nested_work = _losses(sampler.critic, grid, points, target, noise)
    return losses, work + nested_work


@dataclass
class Gap(ErrorTerm):
    """The true value lies between our rule's and that plus the gap, so half of it is added and half is error."""

    name = "stopping"
    hopeless = 0.6  # beyond it there will be another stage of training
    remedy = "The stopping rule's gap dominates: raise model.budget or model.width."

    sampler: NewtonSampler
    steps: int
    target: Callable[[], float]
    noise: Noise
    tally: Tally = field(default_factory=Tally)
    spent: float = 0.0

    @property
    def work(self) -> float:
        return self.spent

    @property
    def floor(self) -> float:
        return self.tally.mean / 2 if self.tally.count else 0.0

    @property
    def _noise(self) -> float:
        return QUANTILE * math.sqrt(self.tally.variance / self.tally.count) / 2 if self.tally.count else 0.0

    @property
    def bound(self) -> float:
        return self.floor + self._noise

    @property
    def shift(self) -> float:
        return self.bound

    @property
    def lasting(self) -> float:
        return self.floor + self._noise / 2

    def survey(self) -> None:
        sample, work = gap_sample(self.sampler, self.steps, self.target(), self.noise.branch(self.tally.count))
        self.tally.add(sample)
        self.spent += work

    def offer(self, outlook: Outlook) -> Offer | None:
        allowed = NEGLIGIBLE * max(outlook.goal, outlook.error / 2)
        if outlook.met or self._noise <= allowed or self.tally.count >= _MOST_POINTS:
            return None
        return Offer(self.spent * ((self._noise / allowed) ** 2 - 1), self.survey)

    def state(self) -> dict[str, Any]:
        return {"tally": asdict(self.tally), "spent": self.spent}

    def restore(self, state: dict[str, Any]) -> None:
        self.tally, self.spent = Tally(**state["tally"]), state["spent"]
