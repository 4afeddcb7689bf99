import pytest
import torch

from benchmarks.cases import call
from benchmarks.regions import true_errors
from bsde_rl import Box, OutsideTrainingWarning, load, solve
from bsde_rl.equations import Barenblatt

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
