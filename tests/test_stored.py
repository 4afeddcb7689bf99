"""What release 0.1.0 (commit 721cbc8) stored must open with the numbers that it gave."""

import json
from pathlib import Path

import pytest
import torch

from benchmarks.cases import call
from bsde_rl import load

DATA = Path(__file__).parent / "data"
QUERIES = json.loads((DATA / "format1_queries.json").read_text())


@pytest.mark.filterwarnings("ignore::bsde_rl.OutsideTrainingWarning")
@pytest.mark.parametrize("name", QUERIES)
def test_format_1_opens_with_the_same_numbers(name, tmp_path):
    stored, equation = QUERIES[name], call() if name == "format1_region" else None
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
