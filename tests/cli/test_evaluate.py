import os
import shutil
import subprocess
import sys
from pathlib import Path
from threading import Thread

import pytest

from benchmarks.harness import command
from bsde_rl.cli.evaluate import main

POINTS = "t,x1,x2,x3,x4\n0,104,96,100,90\n"


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capsys):
    """bsde-eval on a stored basket of four, in this process."""
    shutil.copytree(Path(__file__).parents[1] / "data" / "format1_basket", tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    Path("points.csv").write_text(POINTS)

    def evaluate(*arguments):
        monkeypatch.setattr(sys, "argv", ["bsde-eval", "run", *arguments])
        try:
            main()
        except SystemExit as stop:
            return stop.code, *capsys.readouterr()
        return 0, *capsys.readouterr()

    return evaluate


def test_flags_settle_a_file_and_notes_go_to_standard_error(evaluate):
    _, expected, notes = evaluate("points.csv")
    assert notes == ""
    Path("other.csv").write_text("d;c;b;a;tau;beta\n90;100;96;104,000;0;1\n")
    flags = ["other.csv", "--columns", "a,b,c,d", "--decimal", "comma"]
    assert evaluate(*flags)[:2] == (2, "")
    code, output, notes = evaluate(*flags, "--time-column", "tau")
    assert (code, output, notes) == (0, expected, "Note: other.csv: ignored the column 'beta'.\n")
    code, output, notes = evaluate(*flags, "--ignore", "tau", "--ignore", "beta")
    assert (code, output) == (0, expected)
    assert "t = 0" in notes


def test_every_row_of_a_pipe_is_read(evaluate):
    os.mkfifo("pipe")
    Thread(target=Path("pipe").write_text, args=["104,96,100,90\n" * 25_000], daemon=True).start()
    code, output, _ = evaluate("pipe", "--no-header")
    assert (code, output.count("\n")) == (0, 25_001)


@pytest.mark.parametrize("name", ["run/result.json", "run/../run/solution.safetensors", "link", "points.csv"])
def test_inputs_are_never_overwritten(evaluate, name):
    Path("link").symlink_to("run/holdings.csv")
    before = Path(name).read_bytes()
    code, _, message = evaluate("points.csv", "-o", name)
    assert (code, Path(name).read_bytes()) == (2, before)
    assert "would overwrite" in message


def test_output_may_go_into_the_run_folder_and_survives_a_bad_file(evaluate):
    expected = evaluate("points.csv")[1]
    for _ in range(2):
        assert evaluate("points.csv", "-o", "run/values.csv")[0] == 0
    Path("points.csv").write_text(POINTS + "0,1\n")
    assert evaluate("points.csv", "-o", "run/values.csv")[0] == 2
    assert Path("run/values.csv").read_text() == expected


@pytest.mark.parametrize("name", [".", "run", "absent/values.csv"])
def test_an_unusable_output_is_named(evaluate, name):
    code, _, message = evaluate("points.csv", "-o", name)
    assert code == 2
    assert f"cannot use {name}: " in message


def test_a_reader_may_leave_early(evaluate):
    Path("points.csv").write_text(POINTS + "0,104,96,100,90\n" * 5000)
    arguments = command("bsde-eval", "run", "points.csv")
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        assert child.stdout.readline().startswith(b"t,u,")
        child.stdout.close()
        assert child.stderr.read() == b""
