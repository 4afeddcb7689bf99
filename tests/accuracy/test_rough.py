"""Problems that are rough in time, in space or in their tails, against right answers."""

import pytest

from benchmarks.calibration import EVERY_FAMILY, measure
from benchmarks.families import Dice, draw
from benchmarks.formula import Formula
from benchmarks.harness import root_mean_square
from benchmarks.rough_cases import MISLEADING, SLOW
from bsde_rl import ActorCritic, solve
from bsde_rl.analysis.references import references
from tests.accuracy.judging import assert_actor_learned, assert_solved

SEED = 7
# These take from 20 s to minutes at the default tolerance, which `make benchmark-rough` measures.
COARSER = {"ball": 2e-2, "jump_in_z": 5e-3, "rare_source": 2e-2, "far_strategy": 1e-2, "heston": 4e-3}
HEDGED = ("moving_rate", "moving_volatility", "loud_day", "coupons", "five_volatilities", "heston", "short_digital")


@pytest.mark.parametrize("name", MISLEADING | SLOW)
def test_rough_cases(name):
    equation, tolerance = (MISLEADING | SLOW)[name](), COARSER.get(name, 1e-3)
    solution = solve(equation, seed=SEED, tolerance=tolerance)
    assert_solved(solution, equation.reference(), equation.uncertainty, tolerance)
    if name in HEDGED:
        assert_actor_learned(solution, 0.05)


def test_scouts_whose_policy_runs_wild_are_not_followed():
    equation = draw("curved_noise", 2002)
    assert_solved(solve(equation, seed=2002), references(equation)[0])


def test_a_narrow_rare_loss_along_one_of_many_axes():
    def terminal(x):
        return 1 + 0.001 * x.sum(1) + 3000 * (x[:, 7] > 4.3) * (x[:, 7] < 4.6)

    assert_solved(solve(Formula([0.0] * 100, 1.0, terminal=terminal), seed=SEED), 1.019282)


@pytest.mark.parametrize("name", ["ball", "jump_in_z", "rare_source", "far_strategy"])
def test_an_inaccurate_run_keeps_its_promise(name):
    equation = MISLEADING[name]()
    solution = solve(equation, seed=SEED, model=ActorCritic(budget=2))
    assert solution.status != "ok"
    assert solution.value is None or abs(solution.value - equation.reference()) <= solution.error


@pytest.mark.parametrize(
    "names", [("term_structure", "stopped", "tail_loss"), ("entropic_kink", "ambiguity", "corridor")], ids=str
)
def test_coverage(names):
    """At 95%, three misses or more in 15 have a chance of 4%."""
    options = {"tolerance": 1e-2, "model": ActorCritic(iterations=50)}
    runs = [measure(EVERY_FAMILY[name](Dice(seed, name)), seed=seed, **options) for name in names for seed in range(5)]
    misses = [abs(run["miss"]) / run["interval"] for run in runs]
    assert all(run["status"] == "ok" for run in runs)
    assert sum(miss > 1 for miss in misses) <= 2
    assert max(misses) < 2
    assert root_mean_square(misses) > 0.15, "the intervals are far wider than the errors"
