import shutil
from pathlib import Path

import pandas as pd
import pytest

SMALL = ("tolerance=0.05", "model.iterations=10", "hydra.sweep.dir=sweep")
SOURCE = Path(__file__).parents[2] / "examples" / "minimal.py"


def test_a_sweep_survives_failures_resumes_and_is_rebuilt_from_disk(call, tmp_path):
    arguments = ("-m", "pde=linear_quadratic", "d=1,2", "N=0,4,8", "seed=0,1", *SMALL)
    assert "relative error" in call("bsde-solve", *arguments, code=1).stdout
    folder = tmp_path / "sweep"
    results = pd.read_csv(folder / "results.csv")
    assert results.groupby("N")["status"].agg(set).to_dict() == {0: {"failed"}, 4: {"ok"}, 8: {"ok"}}
    assert "N, the number of time steps" in results["message"][0]
    summary = pd.read_csv(folder / "summary.csv")
    assert summary["failed"].tolist() == [2, 2, 0, 0, 0, 0]
    assert summary["relative_error_mean"].iloc[-1] == pytest.approx(results["relative_error"][-2:].mean())

    killed = folder / results["folder"].iloc[-1] / "result.json"
    killed.unlink()
    call("bsde-report", "sweep")
    assert "did not finish" in pd.read_csv(folder / "results.csv")["message"].iloc[-1]
    assert call("bsde-solve", *arguments, code=1).stdout.count("done before") == 7
    pd.testing.assert_series_equal(pd.read_csv(folder / "results.csv")["value"], results["value"])

    tables = {path.name: path.read_bytes() for path in folder.glob("*.*")}
    assert set(tables) == {"results.csv", "summary.csv", "summary.md", "summary.tex", "by_N.png", "by_d.png"} | {
        "multirun.yaml"
    }
    for name in set(tables) - {"multirun.yaml"}:
        (folder / name).unlink()
    call("bsde-report", "sweep")
    assert {path.name: path.read_bytes() for path in folder.glob("*.*")} == tables


@pytest.mark.parametrize("launcher", [[], ["launcher=joblib"], ["hydra/launcher=submitit_local", "threads=1"]])
def test_constructor_arguments_are_swept_under_every_launcher(run, call, tmp_path, launcher):
    run = run if launcher else call
    shutil.copy(SOURCE, tmp_path / "mine.py")
    arguments = ("-m", "pde=custom", "pde.source=mine.py:RiskAverse", "pde.aversion=1,3", "N=4", *SMALL, *launcher)
    run("bsde-solve", *arguments)
    results = pd.read_csv(tmp_path / "sweep" / "results.csv")
    assert results["value"].tolist() == pytest.approx((10 - 0.45 * results["pde.aversion"]).tolist(), rel=0.01)
    assert results["threads"].tolist() == [1, 1] or not launcher


def test_a_report_needs_runs(call):
    assert "holds no runs" in call("bsde-report", ".", code=2).stderr
