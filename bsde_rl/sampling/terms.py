"""The parts of an error bar. Each knows its bound, what it would cost to shrink, and what to advise."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import torch

from bsde_rl.margins import QUANTILE, ROUNDING, SAMPLING_SHARE, SIGNIFICANT
from bsde_rl.sampling.multilevel import Multilevel, Plan

MOST_GRIDS = 9
NEGLIGIBLE = 0.15  # of the goal: a part this small is left alone
BIAS_SHARE = 0.35  # of the goal, for all biases together; the rest is for sampling
_MINOR = 0.25  # of the error: shrinking a part below this share changes little
_ROUND, _SHORT_ROUND = 8.0, 0.5  # the most work between two looks at the error, and what is always allowed
_LEAST_ROUND, _MOST_GROWTH = 0.1, 3  # of the work so far: less would change little, and more rests on rough variances
_LEAST_GROWTH, _SHARPENING = 1.15, 1.6  # of a level's paths, when the plan asks for little but the error is too large
_ANYWAY = 0.15  # of the least work, which is done in any case: a smaller round is mostly overhead
_POLISHED_BIAS = 0.3  # of the sampling error, down to which spare work goes to finer grids


class Outlook(NamedTuple):
    """What a term needs to know of the whole."""

    target: float
    goal: float  # the target, or a part that nothing can shrink if that is larger
    error: float
    sampling: float  # its part of the error
    lasting: float  # the parts that more paths on these grids will not remove
    work: float  # done
    work_left: float
    least_work: float  # worth doing even when the tolerance is met

    @property
    def met(self) -> bool:
        return self.error <= self.target and self.sampling <= SAMPLING_SHARE * self.target

    @property
    def beyond_sampling(self) -> bool:
        return self.sampling < _MINOR * self.error and self.error - self.sampling > self.target


class Offer(NamedTuple):
    work: float  # to bring the term within its share
    begin: Callable[[], None]  # does one round of that


class ErrorTerm(ABC):
    name: ClassVar[str]
    remedy: str
    from_series: ClassVar[bool] = False  # its bound holds only if a series converges
    hopeless: ClassVar[float] = 3.0  # targets: with a floor this high, sampling is not worth tuning

    @property
    @abstractmethod
    def bound(self) -> float: ...

    @property
    def shift(self) -> float:
        """What the term adds to the value."""
        return 0.0

    @property
    def floor(self) -> float:
        """The part of the bound that no offer can remove."""
        return 0.0

    @property
    def lasting(self) -> float:
        """The part of the bound that more samples are unlikely to remove."""
        return self.floor

    def expected(self, target: float) -> float:
        """What the bound is likely to be in the end."""
        return self.lasting

    @property
    def work(self) -> float:
        """Done by the term itself, apart from the grids."""
        return 0.0

    def survey(self) -> None:  # noqa: B027 (most terms need no samples of their own)
        """Take a first look."""

    def offer(self, outlook: Outlook) -> Offer | None:
        return None

    def state(self) -> Any:
        return None

    def restore(self, state: Any) -> None:  # noqa: B027
        """From a checkpoint."""


@dataclass
class Sampling(ErrorTerm):
    name = "sampling"
    remedy = "Sampling noise dominates: raise model.budget or the tolerance."

    ladder: Multilevel
    unseen: Callable[[int], float]  # what this many samples may all have missed

    @property
    def bound(self) -> float:
        return QUANTILE * self.ladder.standard_error + self.unseen(self.ladder.levels[0].plain.count)

    def plan(self, target: float, lasting: float) -> Plan:
        """Aim a little inside the room that the other terms leave, so that one round is enough."""
        room = max(target - lasting, target / 3)
        return self.ladder.plan(min(0.9 * room, 0.95 * SAMPLING_SHARE * target) / QUANTILE)

    def _a_little_more(self, outlook: Outlook) -> Plan:
        """The bound on the bias is noisy too, and the last two differences are what sharpen it."""
        ladder = self.ladder
        extra = ladder.levels[-2:] if ladder.bias() > self.bound / 2 else []
        return [
            (level, max(paths, (_SHARPENING if level in extra else _LEAST_GROWTH) * level.plain.count))
            for level, paths in ladder.plan_for_work(_ANYWAY * outlook.least_work)
        ]

    def offer(self, outlook: Outlook) -> Offer | None:
        ladder = self.ladder
        if outlook.met:
            plan = ladder.plan_for_work(outlook.least_work)
            return Offer(math.inf, lambda: ladder.follow(plan, outlook.work_left))
        if outlook.beyond_sampling:
            return None
        plan = self.plan(outlook.target, outlook.lasting)
        if not _LEAST_ROUND * outlook.work < ladder.work_left(plan) < math.inf:
            plan = self._a_little_more(outlook)
        most = min(outlook.work_left, _ROUND, max(_MOST_GROWTH * outlook.work, _SHORT_ROUND))
        return Offer(math.inf, lambda: ladder.follow(plan, most))  # last, since the others change its plan


@dataclass
class Discretisation(ErrorTerm):
    name = "discretisation"
    remedy = "The time step dominates: raise N or model.budget, or give the equation an exact_step."
    from_series = True

    ladder: Multilevel

    @property
    def bound(self) -> float:
        return self.ladder.bias()

    @property
    def lasting(self) -> float:
        return self.ladder.bias(doubt=SIGNIFICANT)

    def expected(self, target: float) -> float:
        return min(self.lasting, BIAS_SHARE * target)

    def offer(self, outlook: Outlook) -> Offer | None:
        ladder, clear = self.ladder, self.lasting
        if len(ladder.levels) >= MOST_GRIDS or ladder.refinement_work >= outlook.work_left:
            return None
        others = outlook.lasting - clear
        too_large = clear > max(BIAS_SHARE * outlook.goal - others, NEGLIGIBLE * outlook.goal)
        worth_polishing = (
            outlook.met and clear > _POLISHED_BIAS * outlook.sampling and outlook.work < outlook.least_work / 2
        )
        last_hope = outlook.beyond_sampling and self.bound > _MINOR * outlook.error
        return Offer(ladder.refinement_work, ladder.refine) if too_large or worth_polishing or last_hope else None


@dataclass
class Rounding(ErrorTerm):
    name = "rounding"
    remedy = "Rounding dominates: raise the tolerance."

    ladder: Multilevel
    dtype: torch.dtype
    leverage: float = 0.0  # of a relative error in x on the value; each step makes one

    @property
    def bound(self) -> float:
        return torch.finfo(self.dtype).eps * (
            ROUNDING * max(abs(self.ladder.value), self.ladder.payoff_size)
            + self.leverage * max(level.steps for level in self.ladder.levels) ** 0.5
        )

    @property
    def floor(self) -> float:
        return self.bound
