"""u at one point from a critic: the Newton step on a ladder of grids, with the terms of its error bar."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from bsde_rl.checks.driver import DriverKind, driver_kind
from bsde_rl.checks.structure import confirm_structure
from bsde_rl.margins import QUANTILE, UNSEEN, UNSURE_AT_A_BOUNDARY
from bsde_rl.methods.actor_critic.causes import cause_of_failure
from bsde_rl.methods.actor_critic.critic import Critic, NoCritic
from bsde_rl.methods.actor_critic.gap import Gap
from bsde_rl.methods.actor_critic.policies import estimating_policy
from bsde_rl.methods.actor_critic.remainder import MOST_POINTS, Remainder
from bsde_rl.methods.actor_critic.sampler import NewtonSampler
from bsde_rl.methods.actor_critic.scouting import send_scouts
from bsde_rl.methods.actor_critic.truncation import Truncation, long_enough
from bsde_rl.methods.actor_critic.waiting import Waiting
from bsde_rl.noise import Noise
from bsde_rl.paths.dates import opening
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.proposal import Rays
from bsde_rl.paths.rays import find_rays
from bsde_rl.paths.rollout import paths_from
from bsde_rl.problem.problem import Problem
from bsde_rl.sampling.estimate import Estimate, Tolerance, failure
from bsde_rl.sampling.estimator import Estimator, Opening
from bsde_rl.sampling.multilevel import SLOW, SMOOTH, Multilevel
from bsde_rl.sampling.terms import ErrorTerm, Rounding

_LADDER, _REMAINDER, _SCOUTS, _RAYS, _ROUNDING, _PLAIN, _GAP, _WAITING, _SPAN = range(9)
_COARSER = 5  # than training's grid: the third grid of the ladder is then about as fine as that
_FEWEST_TO_CONFIRM = 4  # steps of a grid that can say something of the order
_CHEAP_SCOUTS = 32  # dimensions, up to which scouts get training's grid rather than one half as fine
_HOPELESS = 30  # times the work so far: with so much sampling ahead, more training is wanted whatever the remainder
_OUTCLASSED = 5.0  # times the work of plain paths: more than a further stage is likely to save
_WORTH_A_RIVAL = 1.0  # work ahead, from which plain paths get a first look too


@dataclass(frozen=True)
class Question:
    t: float
    x: Tensor
    steps: int  # of the critic's training
    tolerance: Tolerance
    opening: Opening = field(default_factory=Opening, kw_only=True)  # x is where it leaves the path
    hidden_payoff: float  # where g was the same on all of the pilot's paths: how much it changes further out


def confirmed(critic: Critic, t: float, x: Tensor, steps: int) -> Critic:
    """The critic, with only those shortcuts that hold on its own paths from this point."""
    problem = confirm_structure(critic.problem, t, x, math.ceil(steps / 2), estimating_policy(critic))
    return critic if problem is critic.problem else critic.bound_to(problem)


def _leverage(critic: Critic, question: Question, noise: Noise) -> float:
    """By how much u moves if every coordinate is off by all of its size."""
    grid = make_grid(critic.problem, question.steps, question.t)
    end = paths_from(critic.problem, grid, question.x, 16, noise).x[-1]
    sizes = (end * critic.problem.payoff(end)[1]).nan_to_num(0.0, 0.0, 0.0).norm(dim=-1)
    return sizes.median().item()


class Correction(Estimator):
    looking_work = 0.0
    outclassed = False  # plain paths are so much cheaper that more training will not pay

    def __init__(self, critic: Critic, question: Question, kind: DriverKind, rays: Rays, noise: Noise) -> None:
        self.question, self.kind, self.rays, self._noise = question, kind, rays, noise
        self.plain = isinstance(critic, NoCritic)
        t, x, problem = question.t, question.x, critic.problem
        grid = make_grid(problem, max(2, question.steps // (1 if problem.size <= _CHEAP_SCOUTS else 2)), t)
        self.findings = send_scouts(
            critic, grid, x, rays, kind.linear, question.tolerance.target, noise.branch(_SCOUTS)
        )
        mixture = self.findings.mixture if self.plain else self.findings.modes
        self._base = max(2, round(question.steps / _COARSER))
        halves = self._base >= 2 * _FEWEST_TO_CONFIRM and self._base % 2 == 0 and not problem.fixed_times
        coarsest = self._base // 2 if halves else self._base
        self.sampler = NewtonSampler(critic, t, x, coarsest, mixture, self.plain)
        bounded = bool(problem.agenda.barriers or problem.agenda.mirrors or problem.agenda.switches)
        ladder = Multilevel(
            self.sampler,
            noise.branch(_LADDER),
            SLOW if problem.irregular else SMOOTH,
            unsure=UNSURE_AT_A_BOUNDARY * bounded,
        )
        self.remainder = Remainder(self.sampler, ladder, question.steps, kind, noise.branch(_REMAINDER))
        rounding = Rounding(ladder, problem.dtype, _leverage(critic, question, noise.branch(_ROUNDING)))
        self.gap = Gap(self.sampler, question.steps, lambda: self.target, noise.branch(_GAP))
        self.waiting = Waiting(self.sampler, question.steps, noise.branch(_WAITING))
        terms: list[ErrorTerm] = [self.remainder, self.findings, rounding]
        terms += [self.gap] * problem.agenda.exercises + [self.waiting] * bool(problem.agenda.american)
        super().__init__(ladder, question.tolerance, terms + [Truncation(ladder)] * problem.stationary, self._unseen)
        self.opening = question.opening

    def _unseen(self, samples: int) -> float:
        paths = samples * self.sampler.block
        hidden = 0.0 if self.findings.modes else UNSEEN * self.question.hidden_payoff / paths
        return hidden + self.findings.unseen(paths)

    @property
    def critics_error(self) -> float:
        """What only a better critic can remove."""
        error = self.remainder.lasting + self.findings.bound + self.gap.lasting + self.waiting.mendable
        return self.opening.interval(self.following[0], error)[1]

    def _critic_in_doubt(self) -> bool:
        """Whether noise hides on which side of half the target the remainder lies."""
        noise = QUANTILE * self.remainder.standard_error
        return noise > self.target / 4 and noise > abs(abs(self.remainder.shift) - self.target / 2)

    def first_look(self, most_work: float) -> "Correction":
        """Enough to tell whether the critic is good enough. Returns this correction, or a rival that is cheaper."""
        self.survey(self._base, most_work)
        while (
            self._critic_in_doubt()
            and self.remainder.tally.count < MOST_POINTS / 16
            and self.sampling_work() < _HOPELESS * self.work
            and self.work < most_work
        ):
            self.remainder.sample()
        self.looking_work = self.work
        problem = self.sampler.critic.problem
        needs_critic = not self.kind.linear or problem.agenda.exercises or problem.stationary
        if self.plain or needs_critic or self.sampling_work() < _WORTH_A_RIVAL or self.work > most_work:
            return self
        rival = self._rival().first_look(most_work - self.work)
        best, other = (rival, self) if rival.sampling_work() < self.sampling_work() else (self, rival)
        best.ladder.work += other.work
        best.looking_work = best.work
        best.outclassed = self.sampling_work() > _OUTCLASSED * rival.sampling_work()
        return best

    def _rival(self) -> "Correction":
        """With a linear driver a critic only lowers the variance, and strata may do that for less."""
        return Correction(
            NoCritic(self.sampler.critic), self.question, self.kind, self.rays, self._noise.branch(_PLAIN)
        )

    def state(self) -> dict[str, Any]:
        return super().state() | {"plain": self.plain, "outclassed": self.outclassed, "looking_work": self.looking_work}

    def resumed(self, state: dict[str, Any]) -> "Correction":
        correction = self._rival() if state["plain"] else self
        correction.restore(state)
        correction.outclassed, correction.looking_work = state["outclassed"], state["looking_work"]
        return correction

    def estimate(self) -> Estimate:
        estimate = super().estimate()
        if estimate.status != "failed":
            return estimate
        cause = cause_of_failure(self.sampler.critic, self.question.t, self.question.x, self.question.steps)
        return failure(cause) if cause else estimate


def _after_opening(problem: Problem, question: Question) -> Question:
    if not problem.agenda:
        return replace(question, x=question.x.to(problem.dtype))
    x = question.x.double()[None, None]
    flow, moved = opening(problem.precise(), x.new_full((1,), question.t), x)
    start = Opening(flow.cash.item(), flow.survival.item(), flow.offer.item())
    return replace(question, x=moved[0, 0].to(problem.dtype) if start.survival else problem.x0, opening=start)


def correction_of(critic: Critic, question: Question, noise: Noise) -> Correction:
    """With its scouts back, and no sample yet."""
    question = _after_opening(critic.problem, question)
    critic = confirmed(critic, question.t, question.x, question.steps)
    if critic.problem.stationary:
        critic = long_enough(critic, question.x, question.steps, question.tolerance, noise.branch(_SPAN))

    def read(t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        reading = critic(t, x)
        return reading.value, reading.z

    kind = driver_kind(critic.problem, question.x, read, critic.scales.value_scale.item())
    if kind.jumps:
        critic = critic.bound_to(replace(critic.problem, irregular=True))
    rays = find_rays(
        critic.problem,
        question.t,
        question.x,
        question.steps // 2,
        kind.has_source or bool(critic.problem.agenda),
        noise.branch(_RAYS),
    )
    return Correction(critic, question, kind, rays, noise)
