"""Default settings against right answers."""

import pytest
import torch

from benchmarks.cases import CASES, blow_up, call, fast_oscillation
from benchmarks.families import FAMILIES, draw
from benchmarks.formula import Formula, rescaled
from benchmarks.headline import TARGETS
from bsde_rl import ActorCritic, DeepBSDE, solve
from bsde_rl.analysis.references import references
from bsde_rl.analysis.z_error import z_error
from bsde_rl.equations import HJB, LinearQuadratic, built_in
from bsde_rl.methods.actor_critic import stages
from tests.accuracy.judging import assert_actor_learned, assert_benchmark, assert_solved

SEED = 7


@pytest.mark.parametrize("name", TARGETS)
def test_benchmarks(name):
    assert_benchmark(name, solve(built_in(name)(), seed=SEED))


def test_dbsde_on_hjb_with_its_published_settings():
    solution = solve(HJB(), model=DeepBSDE(start_range=[0, 1]), seed=7)
    assert (solution.status, solution.parameters, solution.error) == ("ok", 660_161, None)
    assert solution.value == pytest.approx(4.5901617, rel=4e-3)
    assert "no error bar" in solution.message


@pytest.mark.parametrize("name", CASES)
def test_known_faults(name):
    equation = CASES[name]()
    solution = solve(equation, seed=SEED)
    assert_solved(solution, equation.reference(), getattr(equation, "uncertainty", 0.0))
    assert_actor_learned(solution, 0.05)
    if name == "zero_value":
        assert solution.error < 0.01
        torch.testing.assert_close(
            solution.z(0, equation.x0[None]), torch.full((1, 100), 10.0).double(), rtol=0.01, atol=0
        )
    if delta := {"call_spot_90": 0.42983, "call_spot_100": 0.63683, "call_spot_110": 0.79575}.get(name):
        assert solution.gradient(0, equation.x0[None]).item() == pytest.approx(delta, rel=0.03)
        assert solution.refine_gradient(equation.x0)[0].item() == pytest.approx(delta, rel=0.01)


@pytest.mark.parametrize("name", FAMILIES)
def test_random_families(name):
    equation = draw(name, SEED)
    solution = solve(equation, seed=SEED)
    assert_solved(solution, references(equation)[0])
    assert_actor_learned(solution, 0.15)


@pytest.mark.parametrize("units", [{"value": 1e-4}, {"value": 1e4}, {"state": 1e-4}, {"state": 1e4}, {"shift": 1e6}])
def test_units_change_neither_accuracy_nor_work(units, control_solution):
    equation = rescaled(LinearQuadratic(), **units)
    solution = solve(equation, seed=11)
    assert_solved(solution, equation.reference())
    assert solution.history[-1].iteration == control_solution.history[-1].iteration
    assert solution.error / solution.value < 2 * control_solution.error / control_solution.value


def test_a_tighter_tolerance_is_delivered():
    solution = solve(call(), seed=SEED, tolerance=2e-4)
    assert_solved(solution, 10.45058, tolerance=2e-4)
    solution = solve(LinearQuadratic(), seed=SEED, tolerance=1e-4)
    assert_solved(solution, 8.465736, tolerance=1e-4)
    assert solution.error <= 1e-4 * solution.value


def test_a_stiff_equation():
    equation = Formula(
        [1.0],
        1.0,
        drift=lambda t, x: -60 * x,
        driver=lambda t, x, y, z: 200 * (1 - y) + 50 * x[:, 0] ** 2,
        terminal=lambda x: x[:, 0] ** 2,
    )
    assert_solved(solve(equation, seed=SEED), 1 + 50 * (1 / 120 / 200 + (1 - 1 / 120) / 320))


def test_a_problem_beyond_the_budget_is_inaccurate_and_its_interval_holds():
    equation = fast_oscillation()
    solution = solve(equation, seed=SEED, model=ActorCritic(budget=6))
    assert solution.status != "ok"
    assert "dominates" in solution.message
    assert solution.value is None or abs(solution.value - equation.reference()) <= solution.error


def test_a_solution_that_blows_up_is_never_a_number():
    solution = solve(blow_up(), seed=SEED, model=ActorCritic(budget=6))
    assert (solution.status, solution.value, solution.error) == ("failed", None, None)
    assert "blow" in solution.message


@pytest.mark.parametrize(("edge", "chance"), [(5.5, 1.898956e-8), (9, 1.128588e-19)])
def test_an_event_that_no_plain_path_meets_is_measured(edge, chance):
    solution = solve(Formula([0.0], 1.0, terminal=lambda x: x[:, 0] > edge), seed=SEED, tolerance=1e-2)
    assert_solved(solution, chance, tolerance=1e-2)


def test_with_the_actor_frozen_at_zero_the_error_bar_says_so(monkeypatch):
    monkeypatch.setattr(stages, "payoff_is_nearly_a_sum", lambda *_: False)  # a table needs no learning rate
    solution = solve(HJB(dim=10), seed=SEED, model=ActorCritic(learning_rate=1e-12, budget=3))
    assert z_error(solution) == pytest.approx(1)
    assert solution.status == "inaccurate"
    assert "network's error dominates" in solution.message
    assert abs(solution.value - 2.157022) <= solution.error
