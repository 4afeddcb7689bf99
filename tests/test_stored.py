"""What each format stored must open with the numbers that it gave. Format 1 is that of commit 721cbc8."""

import json
from pathlib import Path

import pytest
import torch

from benchmarks.cases import call
from benchmarks.formula import Formula
from benchmarks.rough_cases import quadratic
from bsde_rl import load

DATA = Path(__file__).parent / "data"
QUERIES = {
    name: item for path in sorted(DATA.glob("*_queries.json")) for name, item in json.loads(path.read_text()).items()
}


def rough_kink():
    """Its network has a calendar and a table."""
    return Formula(
        [0.0],
        1.0,
        diffuse=lambda t, x, dw: torch.where(t < 0.4, 1.5, 1.0)[:, None] * dw,
        driver=quadratic,
        terminal=lambda x: x[:, 0].relu(),
    )


EQUATIONS = {"format1_region": call(), "format2": rough_kink()}


@pytest.mark.filterwarnings("ignore::bsde_rl.OutsideTrainingWarning")
@pytest.mark.parametrize("name", QUERIES)
def test_a_stored_solution_opens_with_the_same_numbers(name, tmp_path):
    stored, equation = QUERIES[name], EQUATIONS.get(name)
    opened = load(DATA / name, equation)
    opened.save(tmp_path)
    t, x = (torch.tensor(stored[key], dtype=torch.float64) for key in "tx")
    for solution in (opened, load(tmp_path, equation)):
        assert (solution.value, solution.error, solution.status) == (stored["value"], stored["error"], "ok")
        assert solution.covers(t, x).tolist() == stored["covers"]
        for method in ("u", "gradient", "z"):
            torch.testing.assert_close(getattr(solution, method)(t, x), x.new_tensor(stored[method]), rtol=1e-9, atol=0)
    refined, (value, error) = opened.refine(x[1], t[1].item()), stored["refined"]
    assert abs(refined.value - value) <= refined.error + error
