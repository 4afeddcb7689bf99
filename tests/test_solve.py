import math

import pytest
import torch

from benchmarks.formula import Formula
from bsde_rl import ActorCritic, ActorCriticPaper, Box, DeepBSDE, InputError, solve
from bsde_rl.equations import HJB, LinearQuadratic
from bsde_rl.methods.actor_critic import solver


def test_a_seed_gives_one_result_and_torch_is_left_alone(control_solution, capsys):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    with torch.inference_mode():
        again = solve(LinearQuadratic(dim=10), seed=11)
    assert (again.value, again.error) == (control_solution.value, control_solution.error)
    assert solve(LinearQuadratic(dim=10), seed=12).value != again.value
    assert torch.equal(state, torch.get_rng_state())
    assert torch.is_grad_enabled()
    assert torch.get_num_threads() == threads
    assert capsys.readouterr() == ("", "")


def test_the_solver_reads_no_answer():
    def forbidden(*arguments):
        raise AssertionError("the solver asked for the answer")

    equation = Formula([0.0], 1.0, terminal=lambda x: x[:, 0] ** 2, exact=forbidden, reference=forbidden)
    assert solve(equation).value == pytest.approx(1, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "N, the number"),
        ({"steps": 2.5}, "N, the number"),
        ({"tolerance": float("nan")}, "tolerance"),
        ({"seed": -1}, "seed"),
        ({"device": "cuda:99"}, "not available"),
        ({"region": Box([0, 0], [1, 1])}, "2 coordinates"),
        ({"region": Box(0, 1), "model": DeepBSDE()}, "no region"),
        ({"model": "dbsde"}, r"model must be a value such as .*DeepBSDE\(\)"),
        ({"region": (-1, 1)}, r"Box\(lower, upper\)"),
        ({"optimizer": "adam"}, r"Adam\(\)"),
        ({"checkpoint": "."}, "is a folder"),
        ({"steps": 10_000, "model": ActorCritic(batch=2**16)}, "GB of memory"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(InputError, match=message):
        solve(HJB(), **options)


@pytest.mark.parametrize("phase", ["training", "estimating"])
def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, monkeypatch, phase):
    monkeypatch.setattr(solver, "_CHECKPOINT_FROM", 0.0)
    options = {"tolerance": 3e-3, "model": ActorCritic(iterations=8), "checkpoint": tmp_path / "new" / "state"}
    unbroken = solve(LinearQuadratic(dim=2), **options)
    assert unbroken.history[-1].iteration > 8, "there is no second stage to break"
    stop = [event for event in unbroken.history if event.phase == phase][-1]
    seen = []

    def kill(event):
        seen.append(event)
        if (event.phase, event.value) == (stop.phase, stop.value):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        solve(LinearQuadratic(dim=2), observer=kill, **options)
    with pytest.raises(InputError, match="other settings"):
        solve(LinearQuadratic(dim=2), seed=1, **options)
    resumed = solve(LinearQuadratic(dim=2), **options)
    assert (resumed.value, resumed.error) == (unbroken.value, unbroken.error)
    assert resumed.history[0].seconds == seen[0].seconds
    assert not options["checkpoint"].exists()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("model", [ActorCritic(), ActorCriticPaper(), DeepBSDE()])
def test_on_a_gpu(model):
    solution = solve(HJB(), model=model, device="cuda")
    assert solution.problem.device.type == "cuda"
    assert solution.value == pytest.approx(4.5901617, rel=4e-3 if solution.error is None else 1e-4)


def test_a_larger_budget_goes_on_from_an_inaccurate_run(tmp_path):
    options = {"tolerance": 1e-3, "checkpoint": tmp_path / "state"}
    first = solve(LinearQuadratic(dim=2), model=ActorCritic(iterations=20, budget=0.3), **options)
    second = solve(LinearQuadratic(dim=2), model=ActorCritic(iterations=20, budget=0.6), **options)
    assert first.status == "inaccurate"
    assert second.history[: len(first.history)] == first.history
    assert second.error < first.error
    assert solve(HJB(dim=2), tolerance=0.05, checkpoint=tmp_path / "state").status == "ok"


def test_an_equation_with_no_noise_and_no_drift():
    equation = Formula(
        [0.25] * 10,
        0.5,
        diffuse=lambda t, x, dw: 0 * dw,
        driver=lambda t, x, y, z: 0.1 * y,
        terminal=lambda x: 2 + x.square().sum(1),
    )
    solution = solve(equation)
    assert abs(solution.value - 2.625 * math.exp(0.05)) <= solution.error < 1e-3


def test_an_exception_during_training_names_its_method_and_line():
    def driver(t, x, y, z):
        if len(y) > 1000:
            raise KeyError("too many")
        return y

    line = driver.__code__.co_firstlineno + 2
    with pytest.raises(
        InputError, match=rf"Formula.driver raised KeyError: 'too many' \(.*test_solve.py, line {line}\)"
    ):
        solve(Formula([0.0], 1.0, driver=driver, terminal=lambda x: x[:, 0]))
