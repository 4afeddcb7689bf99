"""The sampled terms of the series, and weighted sums of them. Different terms are independent."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from bsde_rl.margins import QUANTILE
from bsde_rl.methods.picard.iterates import Iterates
from bsde_rl.methods.picard.pilot import Pilot, require_finite
from bsde_rl.noise import Noise
from bsde_rl.sampling.tally import Tally

_MOST_ROWS = 2**20  # in one batch, to bound the memory


@dataclass(eq=False)
class Term:
    """Independent repeats of one part of the series: on one grid, or as the difference between two."""

    pilot: Pilot
    level: int | None  # of a correction; None for the first term
    grids: tuple[int, ...]
    noise: Noise
    tally: Tally = field(default_factory=Tally)
    work: float = 0.0

    def sample(self, rows: int) -> None:
        meter = self.pilot.functions.meter
        before = meter.work
        iterates = Iterates(self.pilot.functions, self.pilot.linear, self.grids, self.noise)
        sampler = iterates.first if self.level is None else partial(iterates.correction, self.level)
        samples = require_finite(iterates.at_origin(sampler, min(rows, _MOST_ROWS))).double()
        self.tally.add(samples[0] - samples[1] if len(self.grids) == 2 else samples[0])
        self.work += meter.work - before

    def spend(self, work: float) -> None:
        self.sample(math.ceil(work / self.cost))

    @property
    def cost(self) -> float:
        """The work of one repeat."""
        return self.work / self.tally.count

    @property
    def variance(self) -> float:
        """Of the mean."""
        return self.tally.variance / self.tally.count


class Sum:
    def __init__(self, weighted: Iterable[tuple[float, Term]]) -> None:
        self.weights: dict[Term, float] = {}
        for weight, term in weighted:
            self.weights[term] = self.weights.get(term, 0.0) + weight
        self.mean = sum(weight * term.tally.mean for term, weight in self.weights.items())
        self.variances = {term: weight**2 * term.variance for term, weight in self.weights.items()}
        self.standard_error = math.sqrt(sum(self.variances.values()))

    @staticmethod
    def of(sums: Iterable["Sum"]) -> "Sum":
        return Sum((weight, term) for part in sums for term, weight in part.weights.items())

    def times(self, factor: float) -> "Sum":
        return Sum((factor * weight, term) for term, weight in self.weights.items())

    def absolute(self) -> "Sum":
        return self.times(math.copysign(1.0, self.mean))

    @property
    def at_most(self) -> float:
        """A bound on the size of the true sum, at the interval's confidence."""
        return abs(self.mean) + QUANTILE * self.standard_error

    @property
    def at_least(self) -> float:
        """The size that noise does not explain."""
        return max(abs(self.mean) - QUANTILE * self.standard_error, 0.0)
