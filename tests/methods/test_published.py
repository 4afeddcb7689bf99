import math

import pytest
import torch

from benchmarks.formula import Formula
from bsde_rl import ActorCriticPaper, DeepBSDE, InputError, solve
from bsde_rl.analysis.control import closed_loop, feedback
from bsde_rl.analysis.z_error import z_error
from bsde_rl.equations import HJB, LinearQuadratic
from bsde_rl.methods.published.solver import _actor_harms, _still_drifting
from bsde_rl.noise import Noise
from bsde_rl.paths.rollout import paths_from_x0


def test_the_papers_model_has_the_size_that_its_text_describes():
    assert solve(HJB(), model=ActorCriticPaper(iterations=1, time_input=False)).parameters == 58_392


@pytest.mark.parametrize("model", [ActorCriticPaper, DeepBSDE])
def test_the_learned_actor_can_be_queried_and_run(model):
    solution = solve(LinearQuadratic(dim=2), model=model(iterations=900, learning_rate=0.03, rate_cuts=[0.7]))
    assert solution.value == pytest.approx(1 + 0.693147, rel=0.05)  # 3 with no control
    assert solution.losses["held_out"] < 0.2 * solution.losses["without_actor"]
    assert z_error(solution) < 0.3
    paths = paths_from_x0(solution.problem, 20, 1, Noise(solution.problem.device, 0))
    torch.testing.assert_close(
        solution.z(paths.grid.times[:-1, 0], paths.x[:-1, 0, 0]), solution.trained.networks(paths)[:, 0]
    )
    assert feedback(solution, 0.0, torch.ones(1, 2))[0].tolist() == pytest.approx([-2, -2], rel=0.25)
    loop = closed_loop(solution, paths=1024, steps=40)
    assert 1.693147 < loop.cost.mean < 1.85 < 2.8 < loop.uncontrolled_cost.mean
    with pytest.raises(InputError, match="Only model=actor_critic"):
        solution.u(0, torch.zeros(1, 2))


def test_drift_and_divergence_are_flagged_and_training_can_stop_early():
    drifting = solve(HJB(dim=5), model=DeepBSDE(iterations=50, start_range=[-9, -9]))
    assert drifting.status == "inaccurate"
    assert "drifting" in drifting.message
    diverged = solve(LinearQuadratic(), model=DeepBSDE(iterations=50, learning_rate=1e4))
    assert (diverged.status, diverged.value) == ("failed", None)
    assert solve(HJB(dim=5), model=ActorCriticPaper(iterations=3000, patience=60)).history[-1].iteration < 3000


@pytest.mark.parametrize("start", [0, 2, 7])
def test_an_unfinished_run_on_a_front_is_not_ok(start):
    equation = Formula(
        [start / math.sqrt(10)] * 10,
        2.0,
        diffuse=lambda t, x, dw: math.sqrt(2) * dw,
        driver=lambda t, x, y, z: y * (1 - y),
        terminal=lambda x: (-x.sum(1) / math.sqrt(60)).sigmoid().square(),
    )
    assert solve(equation, model=DeepBSDE(learning_rate=1e-3, iterations=600)).status != "ok"


@pytest.mark.parametrize(
    ("tenths", "drifting"), [((21.18, 21.05, 21.16), False), ((21.3, 21.2, 21.1), True), ((21.2, 21.19, 21.18), False)]
)
def test_a_wobble_is_not_a_drift(tenths, drifting):
    values = [value for value in (0.0,) * 7 + tenths for _ in range(10)]
    assert _still_drifting(values, noise=5.4) == drifting


@pytest.mark.parametrize(
    ("held_out", "value", "harms"), [(0.9, 12.0, False), (1.2, 10.02, False), (1.2, 12.0, True), (9.0, 10.02, True)]
)
def test_a_loss_above_that_of_no_actor_counts_where_it_matters(held_out, value, harms):
    assert _actor_harms({"held_out": held_out, "without_actor": 2.0}, value, 10.0, 1.0) == harms
