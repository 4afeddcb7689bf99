import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch

from benchmarks.cases import call
from benchmarks.regions import true_errors
from bsde_rl import Box, InputError, OutsideTrainingWarning, load, solve
from bsde_rl.equations import HJB, Barenblatt, LinearQuadratic
from bsde_rl.solution import SOLUTION_FILE

pytestmark = pytest.mark.filterwarnings("error::bsde_rl.OutsideTrainingWarning")


def test_one_training_serves_a_box_in_100_dimensions(tmp_path):
    equation, region = Barenblatt(), Box(0.5, 1.5)
    solve(equation, region=region, seed=7).save(tmp_path)
    solution = load(tmp_path)
    value, of_spread, gradient = true_errors(solution, region)
    assert (solution.status, value < 1e-3, of_spread < 0.05, gradient < 0.02) == ("ok", True, True, True)
    assert value / 3 < solution.region_accuracy.value < 1e-3
    for level in (0.5, 1.0, 1.5):
        x = torch.full((100,), level, dtype=torch.float64)
        refined = solution.refine(x)
        assert refined.status == "ok"
        assert abs(refined.value - equation.exact(torch.zeros(1), x[None])) <= 2 * refined.error
    with pytest.warns(OutsideTrainingWarning, match="1 of 1 points"):
        solution.u(0, torch.full((1, 100), 1.6))


def test_one_training_serves_every_spot():
    solution = solve(call(), region=Box(80, 120), seed=7, tolerance=3e-3)
    for spot, price, delta in ((90, 5.09122, 0.42983), (100, 10.45058, 0.63683), (110, 17.66295, 0.79575)):
        x = torch.tensor([float(spot)])
        assert solution.refine(x, tolerance=1e-3).value == pytest.approx(price, rel=1e-3)
        assert solution.gradient(0, x[None]).item() == pytest.approx(delta, rel=0.02)
        assert solution.z(0, x[None]).item() == pytest.approx(0.2 * spot * delta, rel=0.02)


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
        (whole.replace(b'"bsde_rl_format":"1"', b'"bsde_rl_format":"9"'), "format 9"),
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
