import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

from bsde_rl import ActorCritic, Box, Equation, InputError, OutsideTrainingWarning, load, solve
from bsde_rl.analysis.control import closed_loop
from bsde_rl.equations import HJB, LinearQuadratic
from bsde_rl.storage import SOLUTION_FILE

pytestmark = pytest.mark.filterwarnings("error::bsde_rl.OutsideTrainingWarning")
QUICK = {"tolerance": 5e-2, "model": ActorCritic(iterations=10), "steps": 4}


def test_queries_outside_training_are_flagged_or_refused(control_solution):
    x = torch.ones(3, 10) * torch.tensor([[1.0], [1.5], [30.0]])
    assert control_solution.covers(0, x).tolist() == [True, False, False]
    with pytest.warns(OutsideTrainingWarning, match="2 of 3"):
        control_solution.gradient(0, x)
    with pytest.warns(OutsideTrainingWarning):
        control_solution.refine(x[1], tolerance=0.01)
    torch.testing.assert_close(control_solution.u(0.25, x), x.square().sum(1))
    for t, points, message in ((0.3, x, "horizon"), (0, x[0], "shape"), (0, x / 0, "NaN")):
        with pytest.raises(InputError, match=message):
            control_solution.u(t, points)


def test_loading_gives_the_same_numbers_however_they_are_batched(control_solution, tmp_path):
    control_solution.save(tmp_path)
    loaded = load(tmp_path)
    generator = torch.Generator().manual_seed(0)
    t, x = torch.linspace(0.1, 0.2, 50), 1 + 0.5 * torch.randn(50, 10, generator=generator, dtype=torch.float64)
    for method in ("u", "z", "gradient"):
        together = getattr(control_solution, method)(t, x)
        assert torch.equal(getattr(loaded, method)(t, x), together)
        alone = torch.cat([getattr(loaded, method)(now.item(), point[None]) for now, point in zip(t, x, strict=True)])
        torch.testing.assert_close(alone, together, rtol=1e-10, atol=1e-10)
    assert (loaded.value, loaded.error, loaded.history) == (
        control_solution.value,
        control_solution.error,
        control_solution.history,
    )
    assert loaded.refine(loaded.problem.x0) == control_solution.refine(loaded.problem.x0)


def test_the_wrong_equation_is_refused(control_solution, tmp_path):
    control_solution.save(tmp_path)
    for equation, message in (
        (LinearQuadratic(lam=1.01), "driver differs"),
        (LinearQuadratic(start=2), "x0 or horizon differs"),
        (HJB(dim=3), "d = 3"),
    ):
        with pytest.raises(InputError, match=message):
            load(tmp_path, equation)


def test_damaged_and_foreign_folders_are_refused(control_solution, tmp_path):
    with pytest.raises(InputError, match="no saved solution"):
        load(tmp_path)
    control_solution.save(tmp_path)
    whole = (tmp_path / SOLUTION_FILE).read_bytes()
    for content, message in (
        (whole[:-100], "truncated"),
        (whole[:-4] + b"\1\2\3\4", "checksum"),
        (whole.replace(b'"bsde_rl_format":"2"', b'"bsde_rl_format":"9"'), "format 9"),
        (safetensors.torch.save({"weight": torch.ones(1)}), "not written by bsde_rl"),
    ):
        (tmp_path / SOLUTION_FILE).write_bytes(content)
        with pytest.raises(InputError, match=message):
            load(tmp_path)


def test_a_run_folder_of_format_1_opens(run, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "data" / "format1", tmp_path / "sweep" / "run")
    solution, record = load(folder), json.loads((folder / "result.json").read_text())
    assert solution.value == record["value"]
    assert solution.u(0, solution.problem.x0[None]).item() == pytest.approx(record["network_value"], rel=1e-5)
    x = torch.tensor([[0.5, -1.0]])
    torch.testing.assert_close(solution.gradient(0.125, x), x / 0.75, rtol=0.02, atol=0)
    assert solution.refine(x[0]).value == pytest.approx(0.625 + 0.693147, rel=2e-3)
    assert "linear_quadratic" in run("bsde-report", "sweep").stdout


class Shifted(Equation):
    def __init__(self):
        super().__init__([0.0], 1.0)
        self.shift, self.slope = 5.0, torch.ones(1)

    def diffuse(self, t, x, dw):
        return dw

    def driver(self, t, x, y, z):
        return torch.zeros_like(y)

    def terminal(self, x):
        return x @ self.slope + self.shift


def test_a_solution_stays_that_of_the_equation_as_it_was_solved(tmp_path):
    equation = Shifted()
    solution = solve(equation, **QUICK)
    equation.shift = 50.0
    assert solution.refine([0.0]).value == pytest.approx(5, rel=0.05)
    equation.slope *= 2
    for entry in (lambda: solution.u(0, [[0.0]]), lambda: solution.refine([0.0]), lambda: closed_loop(solution)):
        with pytest.raises(InputError, match="changed since it was solved: its terminal differs"):
            entry()
    solution.save(tmp_path)
    assert load(tmp_path, Shifted()).value == solution.value
    with pytest.raises(InputError, match="terminal differs"):
        load(tmp_path, equation)


def test_each_refined_point_has_its_own_noise_and_a_seed_changes_it():
    solution = solve(Shifted(), region=Box(-1, 1), **QUICK)
    points = torch.linspace(0, 1e-4, 8, dtype=torch.float64)
    refined = [solution.refine([point]) for point in points.tolist()]
    misses = torch.tensor([estimate.value for estimate in refined]) - 5 - points
    assert misses.std() > 0.05 * refined[0].error
    assert solution.refine([0.0], seed=0) == refined[0] != solution.refine([0.0], seed=1)


def test_points_come_in_any_container(control_solution):
    x = 1 + np.linspace(-0.3, 0.3, 30).reshape(3, 10)
    expected, frame = (
        control_solution.u(0.2, torch.from_numpy(x)),
        pd.DataFrame(x).rename(columns=lambda n: f"x{n + 1}"),
    )
    for points in (x.tolist(), x[::-1].copy()[::-1], pd.DataFrame(x), frame, frame.iloc[:, ::-1]):
        assert torch.equal(control_solution.u(np.float64(0.2), points), expected)
    for points, message in ((frame.rename(columns={"x1": "t"}), "labels t, x2"), ([["a"] * 10], "must be numbers")):
        with pytest.raises(InputError, match=message):
            control_solution.u(0.2, points)


def test_saving_never_replaces_the_solution_of_a_run(control_solution, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "data" / "format1", tmp_path / "run")
    with pytest.raises(InputError, match="folder of a run"):
        control_solution.save(folder)
    assert load(folder).problem.dim == 2


def test_numpy_numbers_as_settings_are_saved(tmp_path):
    model = ActorCritic(iterations=np.int64(10), width=np.int64(8), budget=np.float32(5))
    solution = solve(HJB(dim=2), seed=np.int64(1), tolerance=np.float32(0.05), steps=np.int64(4), model=model)
    solution.save(tmp_path)
    assert load(tmp_path).value == solution.value
