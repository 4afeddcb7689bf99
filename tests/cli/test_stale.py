"""A result is reused only if the code and data behind it are unchanged, and is averaged only with its like."""

import os

import pytest

from bsde_rl.cli import request
from bsde_rl.runs.folder import claim


def test_a_sweep_notices_a_change_in_any_module_or_data_file(project):
    project.write("package/helper.py", "SHIFT = 0")
    project.write("package/data.txt", "0")
    project.write("late.py", "SHIFT = 0")
    project.equation(
        "package/module.py",
        top="from . import helper",
        init="self.shift = helper.SHIFT + int(open('package/data.txt').read())",
        terminal="import late",
        shift="self.shift + late.SHIFT",
    )
    source = "pde.source=package.module:Mine"
    project.sweep(source)
    assert "done before" in project.sweep(source).stdout
    for name, value in (("package/helper.py", 3), ("package/data.txt", 4), ("late.py", 5)):
        path = project.folder / name
        before = path.stat()
        path.write_text(path.read_text().replace("0", "1"))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # so that a .pyc would pass for fresh
        project.sweep(source)
        assert project.values() == [value]


@pytest.mark.parametrize("column", ["inputs", "code"])
def test_results_of_different_code_are_not_averaged(project, monkeypatch, column):
    project.sweep("seed=0")
    if column == "inputs":
        project.equation(shift=100)
    else:
        monkeypatch.setattr(request, "own_code", lambda: "another release")
    assert f"the column {column} keeps them apart" in project.sweep("seed=1").stdout
    assert [row["runs"] for row in project.rows("summary")] == ["1", "1"]
    assert project.sweep("seed=0,1").stdout.count("done before") == 1
    assert [row["runs"] for row in project.rows("summary")] == ["2"]


def test_each_source_imports_its_own_neighbours(project):
    for shift in (1, 2):
        project.write(f"in{shift}/helper.py", f"SHIFT = {shift}")
        project.equation(f"in{shift}/mine.py", top="import helper", shift="helper.SHIFT")
    project.sweep("pde.source=in1/mine.py:Mine,in2/mine.py:Mine")
    assert project.values() == [3, 4]


def test_an_edited_equation_is_refused_a_runs_folder(project):
    project.solve()
    project.equation(shift=1)
    assert "other settings or files" in project.solve(code=2).stderr


def test_threads_are_swept(project, monkeypatch):
    monkeypatch.setattr("torch.set_num_threads", lambda _: None)
    project.sweep("threads=1,2")
    assert [row["threads"] for row in project.rows("summary")] == ["1", "2"]


def test_changing_folder_changes_no_path(project):
    project.sweep("hydra.job.chdir=true", "N=0,4", code=1)
    assert [row["status"] for row in project.rows()] == ["failed", "ok"]
    assert not (project.folder / "sweep" / "sweep").exists()


def test_a_locked_job_does_not_stop_the_others(project):
    project.sweep("seed=0")
    with claim(project.folder / "sweep" / project.rows()[0]["folder"]):
        assert "Another run is writing to" in project.sweep("seed=0,1", code=1).stdout
    assert project.values() == [2, 2]
