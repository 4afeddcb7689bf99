"""Add up the terms of an error bar, and shrink the cheapest until the tolerance is met."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from bsde_rl.margins import SIGNIFICANT, UNSETTLED
from bsde_rl.sampling.estimate import Estimate, Tolerance, failure
from bsde_rl.sampling.multilevel import Multilevel
from bsde_rl.sampling.terms import BIAS_SHARE, MOST_GRIDS, Discretisation, ErrorTerm, Outlook, Sampling

_UNSTABLE_GRIDS = 4  # if this many are not finite, no coarse grid's instability is the cause
_MOST_BASE_TRIALS = 5
_WORTH_A_TRIAL = 6  # times the work of trying a finer grid
_CHEAPER = 0.9  # of the work: a smaller gain may be noise
_NEARLY = 0.8  # of the least work, since a plan is met only roughly


class Opening(NamedTuple):
    """What happens at the very start, which is known exactly: u = max(offer, cash + survival times what follows)."""

    cash: float = 0.0
    survival: float = 1.0
    offer: float = -math.inf

    def interval(self, middle: float, half: float, doubt: float = 0.0) -> tuple[float, float]:
        """Of u, from that of what follows. The offer is taken as certain only if it is clear by this doubt besides."""
        middle, half = self.cash + self.survival * middle, self.survival * half
        if not middle - half < self.offer:
            return middle, half
        half = min(half, max(middle + half + doubt - self.offer, 0.0) / 2)
        return self.offer + half, half


class Estimator:
    """`survey` takes a first look, and each `improve` goes one round further."""

    def __init__(
        self, ladder: Multilevel, tolerance: Tolerance, terms: Sequence[ErrorTerm], unseen: Callable[[int], float]
    ) -> None:
        self.ladder, self.tolerance, self.sampling = ladder, tolerance, Sampling(ladder, unseen)
        self.opening = Opening()
        self.terms = [self.sampling, Discretisation(ladder), *terms]

    def state(self) -> dict[str, Any]:
        return {"ladder": self.ladder.state()} | {term.name: term.state() for term in self.terms}

    def restore(self, state: dict[str, Any]) -> None:
        self.ladder.restore(state["ladder"])
        for term in self.terms:
            term.restore(state[term.name])

    @property
    def work(self) -> float:
        return self.ladder.work + sum(term.work for term in self.terms)

    @property
    def following(self) -> tuple[float, float]:
        """The value after the opening, and its error."""
        value, error = (
            self.ladder.value + sum(term.shift for term in self.terms),
            sum(term.bound for term in self.terms),
        )
        return value, error if math.isfinite(error + value) else math.inf

    @property
    def _interval(self) -> tuple[float, float]:
        return self.opening.interval(*self.following, self.sampling.bound / 2)

    @property
    def value(self) -> float:
        return self._interval[0] if math.isfinite(self.error) else self.following[0]

    @property
    def target(self) -> float:
        return self.tolerance.target(self.value, self.ladder.payoff_size)

    @property
    def error(self) -> float:
        return self._interval[1] if math.isfinite(self.following[1]) else math.inf

    def survey(self, base: int, most_work: float) -> None:
        ladder = self.ladder
        ladder.start(base)
        # Two grids are left for the bias to ask for.
        while len(ladder.levels) < MOST_GRIDS - 2 and (
            ladder.resolving_steps > ladder.levels[-1].steps or not math.isfinite(ladder.bias())
        ):
            if len(ladder.levels) > _UNSTABLE_GRIDS and math.isinf(ladder.levels[-1].plain.variance):
                break
            if self.work + ladder.refinement_work > most_work:
                break
            ladder.refine()
        if math.isfinite(ladder.levels[-1].plain.variance):
            for term in self.terms:
                term.survey()
            if all(term.floor < term.hopeless * self.target for term in self.terms):
                self._try_finer_grids(most_work)

    def _effort(self) -> float:
        """The sampling ahead, and more in proportion where the bias will call for finer grids anyway."""
        return self.sampling_work() * max(1.0, self.ladder.bias(doubt=SIGNIFICANT) / (BIAS_SHARE * self.target or 1.0))

    def _pays(self, change: Callable[[], None], work: float, most_work: float) -> bool:
        """Try this change of grids if it is worth its work, and keep it if it saves."""
        ladder = self.ladder
        before, levels = self._effort(), list(ladder.levels)
        if not _WORTH_A_TRIAL * work < before < math.inf or self.work + work > most_work:
            return False
        change()
        if not self._effort() < _CHEAPER * before:
            ladder.levels = levels
        return ladder.levels is not levels

    def _try_finer_grids(self, most_work: float) -> None:
        """Noise falls on finer grids, at times by so much that they are cheaper."""
        ladder = self.ladder
        self._pays(ladder.refine, ladder.refinement_work, most_work)
        for _ in range(_MOST_BASE_TRIALS):
            if not self._pays(ladder.refine_base, ladder.base_refinement_work, most_work):
                return

    def sampling_work(self) -> float:
        """The work that sampling is expected to need still."""
        if math.isinf(self.error):
            return math.inf
        others = sum(term.expected(self.target) for term in self.terms)
        return self.ladder.work_left(self.sampling.plan(self.target, others))

    def improve(self, least_work: float, most_work: float) -> bool:
        """False when there is nothing useful left to do."""
        if math.isinf(self.error) or self.work >= most_work:
            return False
        if self.error < self.following[1] and self.error <= self.target:  # the opening has settled it
            return False
        outlook = Outlook(
            self.target,
            max(self.target, *(term.floor for term in self.terms)),
            self.following[1],
            self.sampling.bound,
            sum(term.lasting for term in self.terms),
            self.work,
            most_work - self.work,
            least_work,
        )
        if outlook.met and self.work >= _NEARLY * least_work:
            return False
        if offers := [offer for term in self.terms if (offer := term.offer(outlook))]:
            min(offers, key=lambda offer: offer.work).begin()
        return self.work > outlook.work

    def estimate(self) -> Estimate:
        if math.isinf(self.error):
            return failure("a few paths met NaN or infinity. Clamp the argument of each sqrt, log and division")
        remedy, size = max(self.terms, key=lambda term: term.bound).remedy, self.ladder.payoff_size
        share = self.error / self.following[1] if self.following[1] else 1.0
        sources = {term.name: share * term.bound for term in self.terms}
        estimate = self.tolerance.judge(self.value, sources, size, remedy)
        biases = sum(term.bound for term in self.terms if term.from_series)
        if estimate.status != "ok" and biases > UNSETTLED * max(abs(self.value), size):
            remedy = max((term for term in self.terms if term.from_series), key=lambda term: term.bound).remedy
            return failure(f"the estimate did not settle. {remedy[:-1]}")
        return estimate
