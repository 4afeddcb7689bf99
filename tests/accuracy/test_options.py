"""Whole solves under other settings than the defaults."""

import pytest
import torch

from benchmarks.rough_cases import SLOW
from bsde_rl import SGD, ActorCritic, Adam, Discretization, load, solve
from bsde_rl.analysis.z_error import z_error
from bsde_rl.equations import HJB, Barenblatt, built_in
from examples.own_network import Radial


@pytest.mark.parametrize(
    "options",
    [{"optimizer": Adam()}, {"optimizer": SGD()}, {"discretization": Discretization(euler=True)}, {"steps": 1}],
)
def test_other_settings_still_give_an_interval_that_holds(options):
    equation = Barenblatt(dim=2, steps=10)
    solution = solve(equation, tolerance=5e-3, **options)
    assert solution.status == "ok"
    assert abs(solution.value - equation.reference()) <= 2 * solution.error


@pytest.mark.parametrize("name", ["allen_cahn", "burgers", "reaction_diffusion", "quadratic_gradients", "barenblatt"])
def test_one_dimension(name):
    equation = built_in(name)(dim=1)
    solution = solve(equation, tolerance=1e-2)
    assert abs(solution.value - equation.reference()) <= 2 * solution.error


def test_thirty_kinks_are_solved_saved_and_resumed(tmp_path):
    equation = SLOW["thirty_kinks"]()
    solution = solve(equation, checkpoint=tmp_path / "checkpoint")
    assert solution.status == "ok"
    assert "sums" in solution.trained.critic.shape.features
    assert abs(solution.value - equation.reference()) < solution.error
    assert solve(equation, checkpoint=tmp_path / "checkpoint").value == solution.value
    solution.save(tmp_path / "saved")
    x = torch.linspace(-1, 1, 30)[None]
    assert load(tmp_path / "saved", equation).u(0.5, x) == solution.u(0.5, x)


def test_an_own_network_gets_an_interval_that_holds():
    equation = HJB(dim=10)
    solutions = [solve(equation, model=ActorCritic(network=Radial), tolerance=2e-3, seed=seed) for seed in range(5)]
    misses = sorted(abs(solution.value - equation.reference()) / solution.error for solution in solutions)
    assert all(solution.status == "ok" and z_error(solution) < 0.1 for solution in solutions)
    assert misses[-2] <= 1
    assert misses[-1] <= 1.5
