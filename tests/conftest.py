import subprocess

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
