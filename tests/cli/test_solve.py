import csv
import io
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.harness import command
from bsde_rl import solve
from bsde_rl.equations import HJB
from bsde_rl.runs.folder import claim

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = ("pde=linear_quadratic", "d=2", "tolerance=0.05", "model.iterations=30")


def test_a_default_run_equals_python_and_fills_its_folder(run, tmp_path):
    output = run("bsde-solve").stdout
    (folder,) = tmp_path.glob("outputs/*/*")
    record, solution = json.loads((folder / "result.json").read_text()), solve(HJB())
    assert (record["value"], record["error"]) == (solution.value, solution.error)
    assert [record[key] for key in ("format", "status", "pde", "model", "N", "d", "seed")] == [
        1,
        "ok",
        "hjb",
        "actor_critic",
        20,
        100,
        0,
    ]
    assert record["relative_error"] < 1e-4
    assert all(
        record[key] for key in ("network_value", "seconds", "parameters", "z_error", "versions", "device", "threads")
    )
    assert {"config.yaml", "history.csv", "convergence.png", "solution.safetensors"} <= {
        path.name for path in folder.iterdir()
    }
    assert all(word in output for word in ("95% interval", "4.5901617", "relative error", "time"))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("N=0", "N, the number of time steps"),
        ("N=2.5", "2.5"),
        ("d=0", "d must be"),
        ("d=1000000000", "d must be"),
        ("tolerance=nan", "tolerance must be"),
        ("seeed=1", "no setting named seeed"),
        ("+seeed=1", "no setting named seeed"),
        ("pde=hbj", "hjb"),
        ("model.batch=0", "model.batch must be"),
        ("device=tpu", "not available"),
        ("region.lower=1", "upper end"),
        ("pde=custom", "my_equation.py:MyEquation"),
        ("pde.lam=a'b", "inner quotes"),
        ("launcher=slurm", "Add -m"),
        ("pde=basket", "pde.assets"),
        ("hydra.run.dir=/dev/null/run", "/dev/null/run"),
    ],
)
def test_bad_settings_get_one_message(call, setting, message):
    error = call("bsde-solve", setting, code=2).stderr
    assert message in error
    assert len(error.splitlines()) == 1


def test_help_does_not_import_torch():
    arguments = [sys.executable, "-X", "importtime", *command("bsde-solve", "--help")]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "tolerance" in done.stdout
    assert "torch" not in done.stderr


def test_presets_and_groups_compose(call):
    config = call(
        "bsde-solve", "pde=burgers", "model=dbsde", "optimizer=sgd", "discretization=euler", "--cfg", "job"
    ).stdout
    assert all(line in config for line in ("iterations: 30000", "lr: 0.01", "euler: true", "d: 50", "'N': 30"))


def test_two_runs_never_share_a_folder(call, tmp_path):
    folder = "hydra.run.dir=é (1)=[x],y"
    with claim(tmp_path / "é (1)=[x],y"):
        assert "Another run" in call("bsde-solve", *SMALL, folder, code=2).stderr
    call("bsde-solve", *SMALL, folder)
    before = next(tmp_path.glob("*/result.json")).read_text()
    assert "other settings" in call("bsde-solve", *SMALL, "seed=1", folder, code=2).stderr
    assert next(tmp_path.glob("*/result.json")).read_text() == before


def test_ctrl_c_keeps_the_history(tmp_path):
    arguments = command("bsde-solve", "d=2", "model=dbsde", "model.iterations=20000", "hydra.run.dir=.")
    with subprocess.Popen(
        arguments,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    ) as child:
        next(line for line in child.stdout if "iteration" in line)
        child.send_signal(signal.SIGINT)
        assert child.wait() == 130
    assert "training" in (tmp_path / "history.csv").read_text()
    assert json.loads((tmp_path / "result.json").read_text())["status"] == "failed"


def test_a_custom_run_is_evaluated_only_with_the_source_that_the_user_names(run, tmp_path):
    shutil.copy(EXAMPLES / "minimal.py", tmp_path)
    run("bsde-solve", "pde=custom", "pde.source=minimal.py:RiskAverse", "pde.aversion=2", "hydra.run.dir=run")
    (tmp_path / "points.csv").write_text(",".join(["1"] * 10) + "\n" + ",".join(["9"] * 10))
    assert "--source" in run("bsde-eval", "run", "points.csv", code=2).stderr
    done = run("bsde-eval", "run", "points.csv", "--source", "minimal.py:RiskAverse", "--refine", code=1)
    inside, outside = csv.DictReader(io.StringIO(done.stdout))
    assert float(inside["value"]) == pytest.approx(9.1, rel=1e-3)
    assert float(inside["gradient_10"]) == pytest.approx(1, rel=0.02)
    assert (inside["covered"], outside["covered"]) == ("true", "false")
    assert (inside["status"], outside["status"]) == ("ok", "inaccurate")
    assert "1 of 2 rows lie outside" in done.stderr


def test_tickers_stay_text(call, tmp_path):
    (tmp_path / "a.csv").write_text("ticker,spot,volatility\nNA,100,0.2\n=A1[/b],100,0.3\n")
    (tmp_path / "c.csv").write_text(",NA,=A1[/b]\nNA,1,0\n=A1[/b],0,1\n")
    done = call(
        "bsde-solve", "pde=basket", "pde.assets=a.csv", "pde.correlation=c.csv", "tolerance=0.02", "hydra.run.dir=run"
    )
    assert "=A1[/b]" in done.stdout
    holdings = list(csv.DictReader((tmp_path / "run" / "holdings.csv").read_text().splitlines()))
    assert [row["ticker"] for row in holdings] == ["'=A1[/b]", "NA", "(cash)"]
    price = json.loads((tmp_path / "run" / "result.json").read_text())["value"]
    assert sum(float(row["value"]) for row in holdings) == pytest.approx(price)
