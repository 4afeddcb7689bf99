"""Budgets, time limits, absolute tolerances, earlier solutions and failures. The clock here is a mock."""

import itertools
import json
import re

import pytest
import torch

from benchmarks.cases import blow_up
from benchmarks.cases import call as european_call
from benchmarks.formula import Formula
from bsde_rl import ActorCritic, DeepBSDE, InputError, Picard, certify, history, load, solve
from bsde_rl.checks.prepare import prepare
from bsde_rl.equations import HJB, LinearQuadratic
from bsde_rl.settings import GRADED


@pytest.fixture
def clock(monkeypatch):
    """Each look at it, and so each call of the equation, takes a millisecond."""
    ticks = itertools.count()
    monkeypatch.setattr(history, "perf_counter", lambda: next(ticks) / 1000)


@pytest.mark.parametrize(
    "run",
    [
        lambda **options: solve(LinearQuadratic(dim=2), **options),
        lambda **options: solve(LinearQuadratic(dim=2, lam=0.01), model=Picard(), **options),
        lambda **options: certify(LinearQuadratic(dim=2), LinearQuadratic(dim=2).exact, **options),
    ],
)
def test_a_time_limit_gives_the_interval_so_far_and_no_silence_is_long(clock, run):
    solution = run(tolerance=1e-6, time_limit=6)
    assert solution.status == "inaccurate"
    assert "time_limit" in solution.message
    assert abs(solution.value - solution.problem.equation.reference()) <= solution.error
    assert 6 < solution.seconds < 6.5
    seconds = torch.tensor([0, *(event.seconds for event in solution.history), solution.seconds])
    assert seconds.diff().max() < 1.5


def test_a_limit_that_leaves_no_estimate(clock):
    assert "time limit came before any estimate" in solve(HJB(dim=2), time_limit=0.01).message
    assert "time_limit" in solve(HJB(dim=2), model=DeepBSDE(), time_limit=2).message


def test_an_absolute_tolerance_is_enough():
    solution = solve(european_call(), tolerance=1e-9, absolute_tolerance=0.05, model=ActorCritic(iterations=40))
    assert solution.status == "ok"
    assert abs(solution.value - 10.45058) <= solution.error <= 0.05
    assert (solution.lower, solution.upper) == (solution.value - solution.error, solution.value + solution.error)
    assert solution.refine([100.0]).status == "ok"


@pytest.mark.parametrize("options", [{"time_limit": 0}, {"absolute_tolerance": -1}, {"initial": "folder"}])
def test_bad_limits(options):
    with pytest.raises(InputError, match=next(iter(options))):
        solve(HJB(dim=2), **options)


def test_the_command_takes_both_limits(call, tmp_path):
    call("bsde-solve", "d=2", "tolerance=1e-9", "absolute_tolerance=0.2", "time_limit=500", "hydra.run.dir=run")
    assert 1e-6 < json.loads((tmp_path / "run" / "result.json").read_text())["error"] <= 0.2


def test_the_budget_counts_the_users_functions():
    matrix = torch.eye(300) / 2

    def dear(t, x, y, z):
        hidden = y[:, None] * torch.ones(300)
        for _ in range(10):
            hidden = (hidden @ matrix).tanh()
        return hidden.mean(1)

    cheap, costly = (Formula([0.0], 1.0, terminal=lambda x: x[:, 0], **methods) for methods in ({}, {"driver": dear}))
    assert prepare(costly, GRADED).walking_cost.per_row > 300 * prepare(cheap, GRADED).walking_cost.per_row

    def planned(equation):
        def stop(event):
            if event.phase == "training":
                raise KeyboardInterrupt(event.planned)

        with pytest.raises(KeyboardInterrupt) as stopped:
            solve(equation, model=ActorCritic(budget=1), observer=stop)
        return stopped.value.args[0]

    assert planned(cheap) > 10 * planned(costly)


def test_a_budget_that_is_given_is_not_raised_by_a_tight_tolerance():
    assert [ActorCritic(budget=budget).allowed_work(1e-6) for budget in (None, 5)] == [1000, 5]


def test_an_initial_solution_saves_training(control_solution, tmp_path):
    control_solution.save(tmp_path)
    again = solve(LinearQuadratic(dim=10), initial=load(tmp_path), seed=3)
    assert (again.status, again.history[-1].iteration) == ("ok", 0)
    before, equation = control_solution.u(0, torch.ones(1, 10)), LinearQuadratic(dim=10, lam=1.1, horizon=0.26)
    near = solve(equation, initial=control_solution)
    assert near.status == "ok"
    assert abs(near.value - equation.reference()) <= 2 * near.error
    assert near.history[-1].iteration < control_solution.history[-1].iteration
    assert torch.equal(control_solution.u(0, torch.ones(1, 10)), before)


def test_an_initial_solution_that_is_no_help_is_left_or_refused(control_solution):
    options = {"tolerance": 0.05, "model": ActorCritic(iterations=20)}
    assert solve(HJB(dim=10), initial=control_solution, **options).value == solve(HJB(dim=10), **options).value
    with pytest.raises(InputError, match="initial has d = 10"):
        solve(HJB(dim=2), initial=control_solution)
    with pytest.raises(InputError, match="takes no initial"):
        solve(HJB(dim=10), initial=control_solution, model=Picard())


@pytest.mark.filterwarnings("ignore::bsde_rl.OutsideTrainingWarning")
@pytest.mark.parametrize(
    ("equation", "cause"),
    [
        (blow_up(), r"blows up near t = 1\.1"),
        (
            Formula(
                [0.0], 1.0, driver=lambda t, x, y, z: (y + 1.5).sqrt() - 5, terminal=lambda x: 1 + x[:, 0].sin() / 9
            ),
            "Formula.driver returned NaN",
        ),
    ],
)
def test_a_failed_run_names_its_cause_and_keeps_its_network(equation, cause, tmp_path):
    solution = solve(equation, model=ActorCritic(budget=2))
    assert (solution.status, solution.value) == ("failed", None)
    assert re.search(cause, solution.message)
    solution.save(tmp_path)
    assert load(tmp_path, equation).gradient(0.9, equation.x0[None]).isfinite().all()
