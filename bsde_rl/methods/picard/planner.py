"""Where the next work goes: another level, a finer grid, or more repeats."""

import math

from bsde_rl.margins import QUANTILE
from bsde_rl.methods.picard.series import Ladder, Series
from bsde_rl.methods.picard.terms import Sum, Term

# This keeps the interval valid.
_LEAST_SHARE = 0.005  # of all work for each term, or one whose first repeats were quiet would get no second look

# These only save time.
_ITERATION_SHARE = 0.4  # of the error aimed at; a level is dear, so it gets more room than a grid
_DISCRETISATION_SHARE = 0.2
_NEGLIGIBLE_NOISE = 0.2  # of the error: more repeats would not be worth their work
_AFFORDABLE = 0.25  # of the work left, for the first repeats of a new level or grid, which will need more
_ROUND = 1.0  # the most work between two looks at the error
_GROWTH = 0.5  # of a term's repeats in one round, so that the last round overshoots by little


def _proven(bounds: list[Sum]) -> float:
    return max(bound.at_least for bound in bounds)


def _bias(group: list[Ladder]) -> float:
    return sum(_proven(ladder.biases) for ladder in group)


def _refinement_work(group: list[Ladder]) -> float:
    return sum(ladder.refinement_work for ladder in group)


def _most_useful(series: Series, sums: list[Sum]) -> Term:
    """The term whose repeats lower the error most for their work.

    With s^2 = sum v_i and v_i proportional to 1 / work_i, the standard error s falls at the rate v_i / (2 s work_i).
    """
    gains = dict.fromkeys(series.terms, 0.0)
    for part in sums:
        for term, variance in part.variances.items():
            gains[term] += QUANTILE * variance / (2 * part.standard_error) if variance else 0.0
    gains[series.terms[0]] += series.unseen
    return max(gains, key=lambda term: gains[term] / term.work)


def improve(series: Series, tolerance: float, budget: float) -> bool:
    """Spend one round. False when the tolerance is met or there is nothing useful left to do."""
    work = series.pilot.functions.meter.work
    left, target, error = budget - work, tolerance * series.scale, sum(series.sources.values())
    if left <= 0:
        return False
    neglected = min(series.terms, key=lambda term: term.work)
    if neglected.work < _LEAST_SHARE * work:
        neglected.spend(min(neglected.work, _ROUND, left))
        return True
    if error <= target:
        return False

    sums = [series.value, series.discretisation, series.truncation]
    noise = QUANTILE * sum(part.standard_error for part in sums) + series.unseen
    # A bias need not go far below the noise that will be left when the budget ends, nor below one that must stay.
    aim = max(target, noise * math.sqrt(work / budget))
    truncation = _proven(series.truncations)
    if truncation > _ITERATION_SHARE * aim and series.deepening_work < _AFFORDABLE * left:
        series.deepen()
        return True
    refinable = [group for group in series.groups if _refinement_work(group) < _AFFORDABLE * left]
    if sum(map(_bias, refinable)) > _DISCRETISATION_SHARE * max(aim, truncation):
        for ladder in max(refinable, key=_bias):
            ladder.refine()
        return True
    if noise < _NEGLIGIBLE_NOISE * error and error - noise > target:
        return False
    term = _most_useful(series, sums)
    term.spend(min(_GROWTH * term.work, _ROUND, left))
    return True
