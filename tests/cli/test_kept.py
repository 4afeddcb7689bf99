"""Nothing costs a finished value or solution."""

import json
import math
import shutil
import signal
from pathlib import Path

import matplotlib
import pytest

from bsde_rl import Solution, load
from bsde_rl.methods.actor_critic import solver
from bsde_rl.runs import extras, folder, result
from bsde_rl.runs.record import read_record

DATA = Path(__file__).parents[1] / "data"
HARD = ("pde=hjb", "d=2", "N=4", "model.iterations=10", "tolerance=1e-3")


@pytest.fixture
def ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    yield lambda *_: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, before)


def test_failing_extras_become_notes(project):
    project.equation(init="self.notes = ('Equal weights.',)", method="def exact(self, t, x): return typo")
    with matplotlib.rc_context({"text.usetex": True}):
        output = project.solve("pde.cap=inf", "pde.more=[nan]").stdout
    record = project.record()
    assert (record["status"], round(record["value"]), record["reference"]) == ("ok", 2, None)
    assumed, reference, check, z_error = record["notes"]
    assert assumed == "Equal weights."
    assert all("typo" in note and "mine.py, line 21" in note for note in (reference, check, z_error))
    assert all(note in output for note in record["notes"])
    assert {"solution.safetensors", "convergence.png"} <= set(project.files())
    assert read_record(project.folder / "run")["equation"]["cap"] == math.inf


def test_a_solution_that_cannot_be_saved_keeps_its_value_and_is_tried_again(project, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Solution, "stored", lambda *_: 1 / 0)
        assert "Saving the solution failed" in project.sweep().stdout
    assert project.values() == [2]
    assert "done before" not in project.sweep().stdout
    assert "solution.safetensors" in project.files(f"sweep/{project.rows()[0]['folder']}")


@pytest.mark.parametrize("moment", ["saving", "extras"])
def test_ctrl_c_during_the_last_writes_loses_nothing(project, monkeypatch, ctrl_c, moment):
    with monkeypatch.context() as patch:
        if moment == "saving":
            save = result.write_solution
            patch.setattr(result, "write_solution", lambda *arguments: (ctrl_c(), save(*arguments)))
        else:
            patch.setitem(extras.EXTRAS, "The reference", ctrl_c)
        project.solve(code=130)
    before = project.files()
    assert round(project.record()["value"]) == 2
    assert "solution.safetensors" in before
    for other in ("N=0", "seed=1", "pde.source=missing.py:Mine"):
        project.solve(other, code=2)
    assert project.files() == before


def test_a_rerun_that_breaks_keeps_the_finished_sweep(project):
    project.sweep()
    home = f"sweep/{project.rows()[0]['folder']}"
    before = project.files(home)
    for damage, cause in (
        (lambda: project.equation(top="def broken(:"), "mine.py, line 4"),
        (lambda: project.equation(terminal="typo"), "typo"),
        ((project.folder / "mine.py").unlink, "does not exist"),
    ):
        damage()
        assert cause in project.sweep(code=1).stdout
        assert project.files(home) == before
        assert project.values() == [2]
        assert cause in project.rows()[0]["notes"]
    project.equation()
    assert "done before" in project.sweep().stdout
    assert project.rows()[0]["notes"] == ""


def test_a_replacement_that_was_killed_is_finished_later(project, monkeypatch):
    project.sweep()
    home = f"sweep/{project.rows()[0]['folder']}"
    before, copy_file = project.files(home), folder.copy_file

    def die_at_the_result(source, target):
        if source.parts[-2:] == (folder.RERUN_FOLDER, "result.json"):
            raise SystemExit(137)
        copy_file(source, target)

    project.equation(shift=5)
    with monkeypatch.context() as patch:
        patch.setattr(folder, "copy_file", die_at_the_result)
        project.sweep(code=137)
    with folder.claim(project.folder / home):
        assert round(project.record(home)["value"]) == 7
    (shelf,) = (project.folder / home / "replaced").iterdir()
    assert project.files(shelf) == before


@pytest.mark.parametrize("name", ["solution.safetensors", "config.yaml", "holdings.csv", "result.json"])
def test_a_run_leaves_the_users_own_files_alone(project, name):
    project.write(f"run/{name}", "{}")
    assert name in project.solve(code=2).stderr
    assert project.files() == {name: b"{}"}


def test_a_sweep_leaves_the_users_own_tables_alone(project):
    project.write("sweep/results.csv", "mine")
    assert "results.csv" in project.sweep(code=2).stderr
    assert project.files("sweep") == {"results.csv": b"mine"}


def test_a_rerun_into_a_folder_of_format_1_sets_it_aside_whole(project, call):
    shutil.copytree(DATA / "format1_minimum", project.folder / "run")
    before = project.files()
    command = [f"{key}={item}" for key, item in project.record()["overrides"].items()]
    assert "other settings" in call("bsde-solve", *command, "seed=1", "hydra.run.dir=run", code=2).stderr
    call("bsde-solve", *command, "hydra.run.dir=run")
    (shelf,) = (project.folder / "run" / "replaced").iterdir()
    assert project.files(shelf) == before
    assert load("run").value == project.record()["value"]


def test_a_sweep_of_format_1_opens_whole_and_takes_new_runs(project, call):
    names = ["format1", "format1_basket", "format1_minimum"]
    for name in names:
        shutil.copytree(DATA / name, project.folder / "sweep" / name)
    call("bsde-report", "sweep")
    call("bsde-report", "sweep")  # its own tables are not foreign
    project.sweep()
    values = {row["folder"]: float(row["value"]) for row in project.rows()}
    assert len(values) == 4
    for name in names:
        assert project.files(f"sweep/{name}") == project.files(DATA / name)
        assert values[name] == json.loads((DATA / name / "result.json").read_text())["value"]


def first_event(home):
    """A run that goes on repeats the earlier history, down to its clock."""
    return (home / "history.csv").read_text().splitlines()[1]


@pytest.fixture
def early_checkpoints(monkeypatch):
    monkeypatch.setattr(solver, "_CHECKPOINT_FROM", 0)


@pytest.mark.usefixtures("early_checkpoints")
def test_a_larger_budget_goes_on_in_the_same_folder(call, tmp_path):
    call("bsde-solve", *HARD, "model.budget=0.1", "hydra.run.dir=.", code=1)
    began, error = first_event(tmp_path), read_record(tmp_path)["error"]
    call("bsde-solve", *HARD, "model.budget=0.5", "hydra.run.dir=.", code=1)
    assert first_event(tmp_path) == began
    assert read_record(tmp_path)["error"] < error
    assert "other settings" in call("bsde-solve", *HARD, "model.budget=0.1", "hydra.run.dir=.", code=2).stderr


@pytest.mark.usefixtures("early_checkpoints")
def test_a_sweep_goes_on_with_a_larger_budget_unless_it_sweeps_the_budget(project, call):
    for budgets in ("0.1,0.15", "0.2"):
        call("bsde-solve", "-m", *HARD, f"model.budget={budgets}", "hydra.sweep.dir=sweep", code=1)
    small, middle, large = (first_event(project.folder / "sweep" / row["folder"]) for row in project.rows())
    assert small != middle == large


@pytest.mark.usefixtures("early_checkpoints")
def test_an_accurate_run_leaves_no_checkpoint(project):
    project.solve()
    assert "checkpoint.safetensors" not in project.files()
