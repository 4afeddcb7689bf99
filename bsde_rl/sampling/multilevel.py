"""Multilevel sampling over a ladder of time grids, each twice as fine as the one before.

The value is a mean on one base grid, plus the mean differences between the finer neighbours, plus Richardson's
extrapolation from the last two differences. Where differences are noisier than the value itself, the base may be
finer than all of them, which scales their noise down with the bias.
"""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Protocol

from torch import Tensor

from bsde_rl.margins import LEAST_LEVEL_SHARE, RESOLVED, SIGNIFICANT, SLOWEST_RATIO, SLOWEST_SLOW_RATIO, UNSURE_ORDER
from bsde_rl.noise import Noise
from bsde_rl.sampling.tally import Tally

# The powers of dt in the bias that extrapolation cancels.
SMOOTH, SLOW = (1.0, 2.0), (0.5, 1.0)
_BETTER_BASE = 0.8  # of the effort: a smaller gain may be noise, and does not pay for a fresh start
_LEAST_VALUE = 0.1  # of the variation of u: a value near zero is resolved as if it were this large


class Sample(NamedTuple):
    """One number for each path."""

    value: Tensor
    differences: list[Tensor]  # from the grid half as fine, in forms of one mean; the least noisy is used
    payoff: Tensor  # discounted


class Sampler(Protocol):
    """Whatever gives samples whose mean tends to the value as the steps grow."""

    coarsest: int  # steps; every other grid doubles them
    rows: int  # at once
    first_rows: int  # before a variance is believed
    variation: float  # by how much u varies along paths

    def sample(self, steps: int, coupled: bool, rows: int, noise: Noise) -> Sample: ...

    def work(self, rows: int, steps: float) -> float: ...


@dataclass
class Level:
    steps: int
    coupled: bool  # a difference from the grid half as fine, rather than a plain mean
    plain: Tally = field(default_factory=Tally)
    differences: list[Tally] = field(default_factory=list)
    size: Tally = field(default_factory=Tally)  # the discounted payoff

    @property
    def tally(self) -> Tally:
        return min(self.differences, key=lambda tally: tally.variance) if self.coupled else self.plain

    @property
    def points(self) -> float:
        return self.steps * (1.5 if self.coupled else 1.0)

    @property
    def variance_of_mean(self) -> float:
        return self.tally.variance / self.tally.count

    def add(self, sample: Sample) -> None:
        self.plain.add(sample.value)
        self.size.add(sample.payoff)
        self.differences = self.differences or [Tally() for _ in sample.differences]
        for tally, difference in zip(self.differences, sample.differences, strict=True):
            tally.add(difference)


Plan = list[tuple[Level, float]]  # how many paths each level is to have in all


def _departure(before: Level, after: Level) -> tuple[float, float]:
    """How far a difference is from half of the one before, doubled, and the standard error of that."""
    noise = math.sqrt(4 * after.variance_of_mean + before.variance_of_mean)
    return abs(2 * after.tally.mean - before.tally.mean), noise


@dataclass
class Multilevel:
    sampler: Sampler
    noise: Noise
    orders: tuple[float, float] = SMOOTH
    levels: list[Level] = field(default_factory=list)  # the base, then the differences from coarse to fine
    work: float = 0.0
    unsure: float = 0.0  # the share of the extrapolation that counts as error, however well the orders seem to fit

    def _begun(self, steps: int, coupled: bool) -> Level:
        """A level joins the ladder only once it has samples, so that the ladder is whole whenever time runs out."""
        self._sample(level := Level(steps, coupled), self.sampler.first_rows)
        return level

    def start(self, base: int) -> None:
        """Two differences above the base. One below it, if the sampler has that grid, can confirm their order."""
        factors = (1, 2, 4) if self.sampler.coarsest < base else (2, 4)
        self.levels = [self._begun(base, False), *(self._begun(base * factor, True) for factor in factors)]
        self._choose_base()

    def refine(self) -> None:
        self.levels.append(self._begun(2 * self.levels[-1].steps, True))
        self._choose_base()

    def refine_base(self) -> None:
        self.levels[0] = self._begun(2 * max(level.steps for level in self.levels), False)

    def _sample(self, level: Level, paths: int) -> None:
        chunks = math.ceil(paths / self.sampler.rows)
        rows = math.ceil(paths / chunks)
        noise = self.noise.branch(level.steps, level.coupled, level.plain.count)
        for _ in range(chunks):
            level.add(self.sampler.sample(level.steps, level.coupled, rows, noise))
            self.work += self.sampler.work(rows, round(level.points))

    def state(self) -> dict[str, Any]:
        return {"levels": [asdict(level) for level in self.levels], "work": self.work}

    def restore(self, state: dict[str, Any]) -> None:
        self.work, self.levels = state["work"], []
        for level in state["levels"]:
            tallies = {name: Tally(**level[name]) for name in ("plain", "size")}
            tallies["differences"] = [Tally(**tally) for tally in level["differences"]]  # type: ignore[assignment]
            self.levels.append(Level(**level | tallies))

    def _bias_share(self, base: int) -> float:
        """The finest step in use, relative to the last difference's."""
        return min(1.0, self.levels[-1].steps / base)

    def _extrapolation(self, base: int) -> tuple[float, float]:
        """The weights of the last two differences that cancel the two terms of the bias."""
        of_before, of_last, share = 0.0, 0.0, self._bias_share(base)
        for order, other in (self.orders, self.orders[::-1]):
            # This order's part of the last difference is (before - 2^other last) / (2^order - 2^other).
            rest = share**order / (2**order - 1) / (2**order - 2**other)
            of_before, of_last = of_before + rest, of_last - 2**other * rest
        return of_before, of_last

    def _weights(self, base: int) -> list[float]:
        """Of each difference."""
        *earlier, before, last = (float(level.steps > base) for level in self.levels[1:])
        of_before, of_last = self._extrapolation(base)
        return [*earlier, before + of_before, last + of_last]

    def _choose_base(self) -> None:
        """Take the base that needs least work. A grid too coarse to be stable drops out here."""

        def effort(base: Level) -> float:
            return math.sqrt(base.plain.variance * base.steps) + sum(
                abs(weight) * math.sqrt(level.tally.variance * level.points)
                for weight, level in zip(self._weights(base.steps), self.levels[1:], strict=True)
                if weight
            )

        base = self.levels[0]
        best = min((level for level in self.levels if level.steps >= base.steps), key=effort)
        if effort(best) < _BETTER_BASE * effort(base):
            self.levels[0] = self._begun(best.steps, False)

    @property
    def _terms(self) -> list[tuple[float, Level]]:
        weights = [1.0, *self._weights(self.levels[0].steps)]
        return [(weight, level) for weight, level in zip(weights, self.levels, strict=True) if weight]

    @property
    def value(self) -> float:
        return sum(weight * level.tally.mean for weight, level in self._terms)

    @property
    def standard_error(self) -> float:
        return math.sqrt(sum(weight**2 * level.variance_of_mean for weight, level in self._terms))

    @property
    def payoff_size(self) -> float:
        """The root mean square of the discounted payoff."""
        size = self.levels[-1].size
        return math.hypot(size.mean, math.sqrt(size.variance))

    def bias(self, doubt: float = 0.0) -> float:
        """A bound on what extrapolation leaves. With doubt, only what stands that many standard errors clear."""
        if not math.isfinite(sum(level.tally.mean + level.variance_of_mean for level in self.levels[-2:])):
            return math.inf
        last = self.levels[-1]
        clear = abs(last.tally.mean) - (1 + doubt / 2) * last.variance_of_mean**0.5
        least = self.unsure * self._bias_share(self.levels[0].steps) * clear
        return max(self._smooth_bias(doubt) if self.orders == SMOOTH else self._slow_bias(doubt), least)

    def _slow_bias(self, doubt: float) -> float:
        """The term in dt was the last to be cancelled, and stands as the bound.

        The bias may instead be one other power of dt, whose differences form a geometric series. What extrapolation
        would then miss counts as far as that term stands clear of noise.
        """
        (before, last), root, base = self.levels[-2:], math.sqrt(2), self.levels[0].steps
        first_order = abs(before.tally.mean - root * last.tally.mean) / (2 - root)
        noise = math.sqrt(before.variance_of_mean + 2 * last.variance_of_mean) / (2 - root)
        unsure = UNSURE_ORDER * (abs(last.tally.mean) - doubt * last.variance_of_mean**0.5)
        share = self._bias_share(base)
        on_the_base = 2 * share**0.5 - share
        bound = max(first_order - doubt * noise, unsure, 0.0) * on_the_base
        clear = first_order - (SIGNIFICANT + doubt / 2) * noise
        if clear <= 0:
            return bound
        ratio = min(max(last.tally.mean / before.tally.mean, 0.0), SLOWEST_SLOW_RATIO) if before.tally.mean else 0.0
        series = last.tally.mean * ratio / (1 - ratio) * share ** -math.log2(ratio) if ratio else 0.0
        of_before, of_last = self._extrapolation(base)
        missed = abs(series - of_before * before.tally.mean - of_last * last.tally.mean)
        return bound + clear * max(missed / first_order - on_the_base, 0.0)

    def _smooth_bias(self, doubt: float) -> float:
        """At first order each difference is half of the one before. A third of the departure from that is the last
        term that was cancelled, and stands as the bound. When differences shrink more slowly, as they do at order
        one half, the rest of their geometric series is added. One pair of differences can look first-order by chance,
        so most of the extrapolation itself counts as error until an earlier pair confirms the order.
        """
        before, last = self.levels[-2:]
        departure, noise = _departure(before, last)
        ratio = min(abs(last.tally.mean / before.tally.mean), SLOWEST_RATIO) if before.tally.mean else SLOWEST_RATIO
        slow = max(ratio / (1 - ratio) - 2 / 3, 0.0) * max(departure - (SIGNIFICANT + doubt / 2) * noise, 0.0)
        unconfirmed = 2 / 3 * (abs(last.tally.mean) - (1 + doubt / 2) * last.variance_of_mean**0.5)
        if len(self.levels) > 3:
            earlier, earlier_noise = _departure(*self.levels[-3:-1])
            unconfirmed = min(unconfirmed, (earlier - SIGNIFICANT * earlier_noise) / 8)
        share = self._bias_share(self.levels[0].steps)
        slow *= share**0.5 * (2 - share)  # on a finer base, less of a slow series was cancelled
        return max((share / 2 - share**2 / 6) * (departure - doubt * noise) + slow, share * unconfirmed, slow)

    @property
    def resolving_steps(self) -> int:
        """The coarsest grid from which on halving the step moves the value little beside u and its variation."""
        scale = self.sampler.variation
        small = RESOLVED * min(scale, max(abs(self.levels[-1].plain.mean), _LEAST_VALUE * scale) / 2)
        moving = [
            level
            for level in self.levels[1:]
            if not abs(level.tally.mean) - SIGNIFICANT * level.variance_of_mean**0.5 < small
        ]
        return 2 * moving[-1].steps if moving else self.levels[1].steps

    def plan(self, standard_error: float) -> Plan:
        """How many paths each level needs in all, for this standard error at the least work."""
        terms = [(abs(weight) * math.sqrt(level.tally.variance), level) for weight, level in self._terms]
        total = sum(spread * math.sqrt(level.points) for spread, level in terms)
        scale = total / standard_error / standard_error if standard_error else math.inf
        wanted = [(level, spread / math.sqrt(level.points) * scale if spread else 0.0) for spread, level in terms]
        return self._balance(wanted)

    def _balance(self, wanted: Plan) -> Plan:
        least = LEAST_LEVEL_SHARE * wanted[0][1] * wanted[0][0].points
        return [(level, max(paths, least / level.points)) for level, paths in wanted]

    def plan_for_work(self, work: float) -> Plan:
        """The best use of this much work in all."""
        plan = self.plan(self.standard_error or 1.0)
        if not any(paths for _, paths in plan):
            plan = self._balance([(level, float(not level.coupled)) for level, _ in plan])
        cost = sum(paths * self._work_per_path(level) for level, paths in plan)
        return [(level, paths * work / cost) for level, paths in plan]

    def _work_per_path(self, level: Level) -> float:
        return self.sampler.work(self.sampler.rows, round(level.points)) / self.sampler.rows

    @property
    def base_refinement_work(self) -> float:
        return self.sampler.work(self.sampler.first_rows, 2 * max(level.steps for level in self.levels))

    @property
    def refinement_work(self) -> float:
        return self.sampler.work(self.sampler.first_rows * 4 // 3, 3 * self.levels[-1].steps)

    def work_left(self, plan: Plan) -> float:
        return sum(max(paths - level.plain.count, 0) * self._work_per_path(level) for level, paths in plan)

    def follow(self, plan: Plan, most_work: float) -> None:
        share = min(1.0, most_work / (self.work_left(plan) or 1.0))
        for level, paths in plan:
            if paths > level.plain.count:
                self._sample(level, max(math.ceil(share * (paths - level.plain.count)), self.sampler.first_rows // 2))
