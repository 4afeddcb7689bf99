"""The series for u(0, x0) over Picard levels and time grids, and bounds on what it leaves out."""

import math
from itertools import pairwise

from bsde_rl.errors import InputError
from bsde_rl.margins import NEAR_ZERO, QUANTILE
from bsde_rl.methods.picard.iterates import BRANCHES, growth
from bsde_rl.methods.picard.pilot import Pilot
from bsde_rl.methods.picard.terms import Sum, Term
from bsde_rl.noise import Noise

# These keep the interval valid.
_FIRST_GRIDS = 5  # the first term carries most of Euler's bias, and its fine grids are cheap
_CORRECTION_GRIDS = 3  # the fewest that show whether extrapolation works
_LEAST_CORRECTIONS = 3  # the first is against the guess, and two more show how fast they fall
_LEAST_REPEATS = 32  # for a variance and a normal mean
_LEAST_TERM_WORK = 0.02  # cheap terms take more repeats than that, to meet their rare events
_SLOWEST_GRID_RATIO = 2**-0.5  # a bias like sqrt(dt)
_SLOWEST_LEVEL_RATIO = 0.8  # the levels left out then count four times the last one
_STALLED_NOISE = 0.8  # the ratio of two levels' noise from which it counts as not falling
_LEAST_STANDARD_ERRORS = 3  # in the whole error: with no bias to pad it, one interval in twenty would miss
_UNSEEN_EVENTS = 3  # an event that n paths never met may still have the probability 3 / n


def _tail(ratio: float) -> float:
    """ratio + ratio^2 + ..., but at least 1, so that the last term always counts in full."""
    return max(1.0, ratio / (1 - ratio))


def _proven_ratio(later: Sum, earlier: Sum) -> float:
    return later.at_least / earlier.at_most if earlier.at_most else 0.0


def _largest(bounds: list[Sum]) -> Sum:
    return max(bounds, key=lambda bound: bound.at_most)


class Ladder:
    """One level on grids that double: its value on the coarsest, and the differences D_k between neighbours."""

    def __init__(self, pilot: Pilot, level: int | None, grids: int, noise: Noise) -> None:
        self.pilot, self.level, self.noise = pilot, level, noise
        self.terms: list[Term] = []
        for _ in range(grids):
            self.refine()

    def refine(self) -> None:
        steps = self.pilot.steps << len(self.terms)
        grids = (steps, steps // 2) if self.terms else (steps,)
        term = Term(self.pilot, self.level, grids, self.noise.branch(steps))
        term.sample(_LEAST_REPEATS)
        while term.work < _LEAST_TERM_WORK:
            term.sample(3 * term.tally.count)
        self.terms.append(term)

    @property
    def refinement_work(self) -> float:
        return max(2 * _LEAST_REPEATS * self.terms[-1].cost, _LEAST_TERM_WORK)

    @property
    def value(self) -> Sum:
        """The last difference counts twice: Richardson's extrapolation, which cancels the bias in dt."""
        return Sum((1.0, term) for term in [*self.terms, self.terms[-1]])

    @property
    def deviation(self) -> float:
        """Of one repeat, roughly, over the grids that every level has."""
        return math.sqrt(sum(term.tally.variance for term in self.terms[:_CORRECTION_GRIDS]))

    @property
    def biases(self) -> list[Sum]:
        """2 D_k - D_(k-1), by which the last grid moved the extrapolated value, and a quarter of the move before.

        The second guards against a move that is small by accident.
        """
        moves = [Sum([(2.0, finer), (-1.0, coarser)]) for coarser, finer in pairwise(self.terms[1:])]
        ratio = _proven_ratio(Sum([(1.0, self.terms[-1])]), Sum([(1.0, self.terms[-2])]))
        last = moves[-1].times(_tail(min(ratio, _SLOWEST_GRID_RATIO)))
        return [last, *(move.times(1 / 4) for move in moves[-2:-1])]


class Series:
    def __init__(self, pilot: Pilot, most_work: float, noise: Noise) -> None:
        """Take the fewest levels, grids and repeats that give an interval, or refuse if they need over `most_work`."""
        self.pilot, self.noise = pilot, noise
        self.ladders = [Ladder(pilot, None, _FIRST_GRIDS, noise.branch(0))]
        for _ in range(_LEAST_CORRECTIONS):
            if self.level >= 0 and self.deepening_work > most_work:
                raise InputError(
                    f"Multilevel Picard needs a model.budget above {math.ceil(self.deepening_work):,} for a first "
                    f"interval, with d = {pilot.functions.problem.dim:,} and {2 * pilot.steps:,} steps on the coarsest "
                    "grid. Raise model.budget, or use the tuned model."
                )
            self.deepen()

    @property
    def level(self) -> int:
        """Of the last correction."""
        return len(self.ladders) - 2

    @property
    def terms(self) -> list[Term]:
        return [term for ladder in self.ladders for term in ladder.terms]

    @property
    def groups(self) -> list[list[Ladder]]:
        """The ladders that are refined together.

        The noise of z changes with the grid, and each correction cancels the bias from the noise in the one before.
        So if the driver reads z, all corrections keep the same grids.
        """
        if self.pilot.linear.tilt is None:
            return [[ladder] for ladder in self.ladders]
        return [self.ladders[:1], self.ladders[1:]]

    @property
    def _next_grids(self) -> int:
        alone = self.pilot.linear.tilt is None or self.level < 0
        return _CORRECTION_GRIDS if alone else len(self.ladders[-1].terms)

    def deepen(self) -> None:
        noise = self.noise.branch(len(self.ladders))
        self.ladders.append(Ladder(self.pilot, self.level + 1, self._next_grids, noise))

    @property
    def deepening_work(self) -> float:
        repeat = sum(term.cost for term in self.ladders[-1].terms[: self._next_grids])
        return growth(self.pilot.linear) * _LEAST_REPEATS * repeat

    @property
    def value(self) -> Sum:
        return Sum.of(ladder.value for ladder in self.ladders)

    @property
    def scale(self) -> float:
        return max(abs(self.value.mean), NEAR_ZERO * self.pilot.payoff_size)

    @property
    def discretisation(self) -> Sum:
        """The levels' biases are not allowed to cancel."""
        return Sum.of(_largest(ladder.biases).absolute() for ladder in self.ladders)

    @property
    def first_term_bias(self) -> float:
        """The part of the discretisation that the driver's nonlinearity has no hand in."""
        return _largest(self.ladders[0].biases).at_most

    @property
    def truncations(self) -> list[Sum]:
        """The levels left out, judged from the last one, and from the one before in case the last is small by accident.

        A level falls by 1 / BRANCHES where the iterates' noise makes its mean, and by `ratio` where the iteration does.
        """
        before, last = (ladder.value for ladder in self.ladders[-2:])
        expected = self.pilot.lipschitz.ratio(self.level + 1)
        ratio = min(max(expected, _proven_ratio(last, before)), _SLOWEST_LEVEL_RATIO)
        return [last.times(_tail(ratio)), before.times(_tail(ratio) * max(1 / BRANCHES, ratio**2))]

    @property
    def truncation(self) -> Sum:
        return _largest(self.truncations)

    @property
    def stalled_noise(self) -> float:
        """The noise of one repeat of the last correction, if that has stopped falling from level to level.

        Iterates that stay noisy settle on a wrong value. The corrections' means then vanish, and only their size tells.
        """
        before, last = (ladder.deviation for ladder in self.ladders[-2:])
        return last if last > _STALLED_NOISE * before else 0.0

    @property
    def unseen(self) -> float:
        return _UNSEEN_EVENTS * self.pilot.hidden_payoff / self.ladders[0].terms[0].tally.count

    @property
    def sources(self) -> dict[str, float]:
        others = {
            "discretisation": self.discretisation.at_most,
            "iteration": self.truncation.at_most + self.stalled_noise,
            "rounding": self.pilot.rounding,
        }
        standard_error = self.value.standard_error
        sampling = max(QUANTILE * standard_error, _LEAST_STANDARD_ERRORS * standard_error - sum(others.values()))
        return {"sampling": sampling + self.unseen, **others}
