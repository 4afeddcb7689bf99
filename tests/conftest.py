import os
import subprocess
import sys
from importlib import import_module
from unittest.mock import patch

import pytest
from hypothesis import settings

from benchmarks.harness import command
from bsde_rl import solve
from bsde_rl.equations import LinearQuadratic

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def control_solution():
    return solve(LinearQuadratic(dim=10), seed=11)


@pytest.fixture
def run(tmp_path):
    """Run a command as a user would, in an empty folder."""

    def run(name, *arguments, code=0):
        done = subprocess.run(command(name, *arguments), cwd=tmp_path, capture_output=True, text=True, check=False)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == code, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def call(tmp_path, monkeypatch, capsys):
    """As `run`, but in this process, which saves importing torch."""
    monkeypatch.chdir(tmp_path)

    def call(name, *arguments, code=0):
        main = import_module(f"bsde_rl.cli.{name.removeprefix('bsde-').replace('eval', 'evaluate')}").main
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        capsys.readouterr()
        try:
            with patch.dict(os.environ):
                main()
            found = 0
        except SystemExit as stop:
            found = stop.code
        done = subprocess.CompletedProcess(sys.argv, found, *capsys.readouterr())
        assert found == code, done.stdout + done.stderr
        return done

    return call
