"""Odd paths, odd text and odd terminals."""

import os
import subprocess

import pytest
import yaml

from benchmarks.harness import command

NAMES = ["Bob's assets.csv", 'a "b" (é) [1]=x,y.csv', "'a'.csv", "${x} \\${y}.csv", "back\\'slash\\", "a\tb#*.csv"]


@pytest.mark.parametrize("name", NAMES)
def test_a_path_may_hold_any_character(project, name):
    project.write(name, "")
    project.equation(init="raise ValueError(options['data'] == options['assets'] == " + repr(name) + ")")
    arguments = f"pde.assets={name}", f"pde.data={name}"
    assert "ValueError: True" in project.solve(*arguments, code=2).stderr
    assert "ValueError: True" in project.sweep(*arguments, code=1).stdout


def test_quoted_and_listed_paths_mean_what_they_did(project, call):
    shown = call("bsde-solve", "pde=basket", "pde.assets='a b.csv'", "pde.correlation=Bob's", "--cfg", "job").stdout
    assert [yaml.safe_load(shown)["pde"][key] for key in ("assets", "correlation")] == ["a b.csv", "Bob's"]
    project.sweep("pde.source=Bob's.py:A,'b c.py:B'", code=1)
    assert [row["pde.source"] for row in project.rows()] == ["Bob's.py:A", "b c.py:B"]


def test_a_run_with_odd_paths_is_stored(project):
    project.write(NAMES[3], "")
    project.solve(f"pde.data={NAMES[3]}", "hydra.run.dir=Bob's ${pde.name}")
    assert project.record("Bob's custom")["equation"]["data"] == NAMES[3]


@pytest.mark.parametrize(
    ("parts", "place"),
    [
        ({"top": "1 / 0"}, "mine.py, line 4"),
        ({"top": "def broken(:"}, "mine.py, line 4"),
        ({"top": "raise SystemExit(3)"}, "mine.py, line 4"),
        ({"top": "import helper"}, "helper.py, line 2"),
        ({"init": "torch.ones(2) @ torch.ones(3)"}, "mine.py, line 9"),
        ({"init": "super().__init__([0], horizon=-1)"}, "mine.py, line 9"),
        ({"method": "def __init__(self, needed): ..."}, "mine.py, line 21"),
    ],
)
def test_an_error_in_the_users_code_names_its_file_and_line(project, parts, place):
    project.write("helper.py", "import json\njson.loads('')")
    project.equation(**parts)
    assert place in project.solve(code=2).stderr


def test_no_escape_sequence_reaches_the_terminal(project, call):
    ticker = "A\x1b[31m\x07\x9b2J"
    project.write("a.csv", f"ticker,spot,volatility\n{ticker},100,0.2\n")
    project.write("c.csv", f",{ticker}\n{ticker},1\n")
    basket = ("pde=basket", "pde.assets=a.csv", "pde.correlation=c.csv", *project.settings[2:])
    texts = [call("bsde-solve", *basket).stdout]
    project.equation(init=f"raise ValueError({ticker!r})")
    texts += [project.solve(code=2).stderr, project.sweep(code=1).stdout, call("bsde-report", "sweep").stdout]
    for text in texts:
        assert r"A\x1b[31m\x07\x9b2J" in text
        assert text.replace("\n", "").isprintable()


def test_a_closed_pipe_and_a_notebooks_backend_cost_nothing(project):
    project.equation(terminal="print('± is not ASCII', flush=True)")
    environment = os.environ | {"MPLBACKEND": "no such backend", "PYTHONIOENCODING": "ascii"}
    for arguments in (("bsde-solve", *project.settings, "hydra.run.dir=run"), ("bsde-report", "run")):
        reader, writer = os.pipe()
        os.close(reader)
        done = subprocess.run(command(*arguments), stdout=writer, stderr=subprocess.PIPE, env=environment)
        os.close(writer)
        assert (done.returncode, done.stderr) == (0, b"")
    assert (project.record()["status"], project.record()["notes"]) == ("ok", [])
