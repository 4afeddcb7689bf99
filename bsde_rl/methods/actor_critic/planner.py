"""How long, how wide and on which paths each stage trains. These are pure functions of plain numbers.

Nothing here can make an interval wrong: it only decides how soon the tolerance is met.
"""

import math
from dataclasses import dataclass, replace

from bsde_rl.errors import MOST_STEPS
from bsde_rl.methods.actor_critic import ActorCritic
from bsde_rl.methods.actor_critic.loss import GROUPS, MOST_NUMBERS, Batches
from bsde_rl.paths.proposal import Mixture
from bsde_rl.problem.cost import Cost
from bsde_rl.problem.region import Box

MIXED, POLICY_ONLY = 3, 4  # one path in four stays uncontrolled if it can, since users ask about those too
BETTER, WORSE = 0.7, 1.5  # times the loss of the stage before, beyond its noise
_SMALLEST_BATCH = 16
_GROWTH = 3  # of the iterations, for a region's first stage, and at most for a stage that is to make sampling cheaper
_MOST_GROWTH, _MOST_REGION_GROWTH = 4.5, 8.0  # beyond these a forecast is too rough
_SPARE_GROWTH = 1.5  # when the network is good enough, and training is only to make sampling cheaper
_FAR = 2.5  # times the error that the network may have: its size or its grid is then in doubt
_LONG_STAGE = 1000  # iterations, beyond which a larger batch does more than further ones
_COOLING, _COOLING_AFTER_SETBACK = 0.6, 0.3  # of the learning rate
_MOST_SETBACKS = 2
_SUMMED_LENGTH = 0.25  # of the first stage's iterations
_SUMMED_RATE = 2.0  # of its learning rate, for each unit of relative loss
_ENLARGEMENT = 1.4  # of the cost, when the network grows
_LEAST_USEFUL = 0.3  # of the wanted stage
_TRAINING_SHARE, _FIRST_SHARE = 0.7, 0.4  # of the budget at most, for all stages and for the first
_PAYBACK, _PAYBACK_WHEN_STALLED = 1.8, 8.0  # times a stage's work: the sampling ahead that makes it worth trying
# Work of one iteration: the optimiser's step, as much again for each grid, and the backward pass beside the forward.
_UPDATE, _BACKWARD = 1e-3, 1.4
_STEPS_A_PERIOD, _MOST_FOR_DATES = 3, 36
_TRAINED_LIVES, _MOST_STATIONARY_STEPS = 3.5, 12  # the second is in times N
_MANY_CHOICES = 24
FIRST_CHANCES, MOST_CHANCES = 32, 384  # beyond the second, a first look alone takes much of the budget
_WAITING_SHARE, _WAITING_POWER = 0.35, 2 / 3  # of the target, and how the dates grow as their error is to shrink
_SHARED_POLICY = 16  # batches that one pass of the policy serves


@dataclass(frozen=True)
class Stage:
    index: int  # keys its noise
    iterations: int
    batch: int
    steps: int
    learning_rate: float
    width: int
    dense: bool
    steered: int  # paths in four that follow the policy
    extrapolated: bool
    breakpoints: int = 0  # each adds a step
    chances: int = 0  # the dates that stand in for exercise at any time
    reach: float = 1.0  # the share of the horizon that training's paths cover
    setbacks: int = 0  # stages that set out from this one and came out worse
    settled: bool = False  # starting again on the policy's latest paths has stopped helping
    summed: bool = False  # the network has a table of functions of each coordinate

    @property
    def finest(self) -> int:
        return self.steps * (2 if self.extrapolated else 1)

    def batches(self, region: Box | None, explore: Mixture | None) -> Batches:
        return Batches(
            math.ceil(self.reach * self.steps), self.batch, region, self.steered, self.extrapolated, explore, self.reach
        )

    def work(self, cost: Cost) -> float:
        grids = 3 if self.extrapolated else 1
        steps = grids * max(self.reach * self.steps, self.steps // 2 + self.breakpoints + self.chances)
        policy = cost(_SHARED_POLICY * self.batch, steps) / _SHARED_POLICY if self.steered else 0.0
        return self.iterations * (_UPDATE * (1 + grids) + _BACKWARD * cost(round(self.batch * steps), 1) + policy)


@dataclass(frozen=True)
class Evidence:
    """What is known of the best network so far."""

    cost: Cost
    shortfall: float  # above 1, its own error is too large, whatever sampling does
    sampling_work: float  # that the tolerance still needs
    base_steps: int  # of the grid on which sampling is cheapest
    resolving_steps: int  # of the coarsest grid that resolves the problem
    steers: bool  # its policy moves paths far
    stalled: bool  # the last stage did not make sampling much cheaper
    training_work: float
    estimating_work: float
    looking_work: float  # of the first look at it, which the next network will need too
    budget: float
    waiting: float = 0.0  # the error from having too few dates for exercise, in targets


def training_steps(steps: int, dates: int, lives: float | None) -> int:
    """A few between dates, where V changes as it does before T. A stationary problem's span has these lives."""
    if lives is not None:
        return round(steps * min(max(lives / 2, 1), _MOST_STATIONARY_STEPS))
    return max(steps, min(_STEPS_A_PERIOD * dates, _MOST_FOR_DATES))


def training_reach(lives: float | None) -> float:
    """V itself stands in for the rest of a span."""
    return 1.0 if lives is None else min(1.0, _TRAINED_LIVES / lives)


def first_stage(model: ActorCritic, steps: int, dim: int, dense: bool, steers: bool, region: bool, cpu: bool) -> Stage:
    fitting = MOST_NUMBERS // (steps * dim) if cpu else model.batch
    batch = min(model.batch, max(_SMALLEST_BATCH, fitting // GROUPS * GROUPS))
    stage = Stage(0, model.iterations, batch, steps, model.learning_rate, model.width, dense, MIXED * steers, False)
    if not region:
        return stage
    # Over a region the network is the product, so it trains longer and without the time step's bias.
    coarser = max(2, min(steps, steps // 4 + 5))
    return replace(stage, iterations=_GROWTH * model.iterations, steps=coarser, extrapolated=True)


def with_breakpoints(stage: Stage, breakpoints: int) -> Stage:
    """Many of them lengthen each path, so a batch takes fewer."""
    share = min(1.0, stage.steps / (stage.steps // 2 + breakpoints or 1))
    batch = min(stage.batch, max(_SMALLEST_BATCH, int(share * stage.batch) // GROUPS * GROUPS))
    return replace(stage, breakpoints=breakpoints, batch=batch)


def with_choices(stage: Stage, dates: int) -> Stage:
    """Among many dates for exercise the margins are small, and a short first stage never resolves them."""
    return replace(stage, iterations=2 * stage.iterations) if dates >= _MANY_CHOICES else stage


def within_budget(stage: Stage, cost: Cost, budget: float) -> Stage:
    share = _FIRST_SHARE * budget / stage.work(cost)
    return stage if share >= 1 else replace(stage, iterations=math.ceil(share * stage.iterations))


def continuing_stage(first: Stage, size: tuple[int, bool] | None, policy_only: bool) -> Stage:
    """In place of the first stage, for a network that is already near."""
    width, dense = size or (first.width, first.dense)
    return replace(
        first,
        iterations=math.ceil(first.iterations / 2),
        learning_rate=_COOLING_AFTER_SETBACK * first.learning_rate,
        width=width,
        dense=dense,
        steered=POLICY_ONLY if policy_only else first.steered,
    )


def restart_stage(model: ActorCritic, previous: Stage, planned: Stage) -> Stage:
    """A short stage from scratch. The policy may move again, so long training has to wait."""
    iterations = min(planned.iterations, 2 * model.iterations)
    fresh = replace(planned, iterations=iterations, learning_rate=model.learning_rate, width=previous.width)
    return replace(fresh, steered=POLICY_ONLY, summed=False)


def summed_stage(model: ActorCritic, previous: Stage, planned: Stage, loss: float) -> Stage:
    """A short stage from a table with this relative loss. Steps larger than what is left to learn would spoil it."""
    return replace(
        planned,
        iterations=math.ceil(_SUMMED_LENGTH * model.iterations),
        learning_rate=min(_SUMMED_RATE * loss, 1.0) * model.learning_rate,
        width=previous.width,
        summed=True,
    )


def _wants_finer_grid(stage: Stage, evidence: Evidence) -> bool:
    """The network learns its grid's solution, and its control variates suit that grid."""
    if stage.extrapolated and stage.index == 0:  # it has no time-step bias to mend
        return False
    unresolved = evidence.shortfall > 1 and evidence.resolving_steps > 1.5 * stage.finest
    return bool(stage.setbacks) or evidence.base_steps > 2 * stage.finest or unresolved


def _growth(stage: Stage, evidence: Evidence) -> float:
    """A network's squared error falls a little faster than the inverse of its iterations."""
    most = _MOST_REGION_GROWTH if stage.extrapolated else _MOST_GROWTH
    for_error = min(1.4 * evidence.shortfall**0.55, most) if evidence.shortfall > 1 else _SPARE_GROWTH
    for_sampling = min(evidence.sampling_work / 4 / stage.work(evidence.cost), _GROWTH)
    return max(for_error, for_sampling)


def _chances(stage: Stage, evidence: Evidence) -> int:
    if not evidence.waiting > _WAITING_SHARE:
        return stage.chances
    return math.ceil(min((evidence.waiting / _WAITING_SHARE) ** _WAITING_POWER * stage.chances, MOST_CHANCES))


def _wanted(stage: Stage, evidence: Evidence) -> Stage:
    far = evidence.shortfall > _FAR
    iterations, batch, steps = stage.iterations * _growth(stage, evidence), stage.batch, stage.steps
    if _wants_finer_grid(stage, evidence):
        steps = min(steps * (4 if far and evidence.resolving_steps > 3 * stage.finest else 2), MOST_STEPS)
        batch = batch * 5 // 8 if batch >= ActorCritic.batch else batch  # each path now tells more
    if far and stage.iterations > _LONG_STAGE:
        iterations, batch = iterations / 2, 2 * stage.batch
    return Stage(
        index=stage.index + 1 + 10 * stage.setbacks,
        iterations=round(iterations),
        batch=batch,
        steps=steps,
        learning_rate=stage.learning_rate * (_COOLING_AFTER_SETBACK if stage.setbacks else _COOLING),
        width=2 * stage.width if far and stage.index == 1 else stage.width,
        dense=stage.dense or (far and stage.index > 0),
        steered=stage.steered or MIXED * evidence.steers,
        extrapolated=stage.extrapolated,
        breakpoints=stage.breakpoints,
        reach=stage.reach,
        chances=_chances(stage, evidence),
        settled=stage.settled,
        summed=stage.summed,
    )


def next_stage(stage: Stage, evidence: Evidence) -> Stage | None:
    """The stage to follow this one, if it is needed or cheaper than sampling, and enough of it can be afforded."""
    if stage.setbacks >= _MOST_SETBACKS:
        return None
    following = _wanted(stage, evidence)
    grows = (following.width, following.dense) != (stage.width, stage.dense)
    work = following.work(evidence.cost) * (_ENLARGEMENT if grows else 1)
    # A stage costs a few times what came before it at most, since the forecast behind its length is rough.
    cap = math.inf if stage.extrapolated else max(evidence.budget / 10, 2 * evidence.training_work)
    affordable = _TRAINING_SHARE * evidence.budget - evidence.training_work - evidence.estimating_work
    if affordable < _LEAST_USEFUL * min(work, cap):
        return None
    following = replace(following, iterations=math.ceil(min(work, cap, affordable) / work * following.iterations))
    payback = _PAYBACK_WHEN_STALLED if evidence.stalled else _PAYBACK
    pays = evidence.sampling_work > payback * (
        following.work(evidence.cost) + evidence.looking_work * following.steps / stage.steps
    )
    return following if evidence.shortfall > 1 or pays else None
