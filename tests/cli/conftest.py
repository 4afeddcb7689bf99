import csv
import json

import pytest

EQUATION = """
import torch
from bsde_rl import Equation
{top}

class Mine(Equation):
    def __init__(self, **options):
        super().__init__(x0=torch.ones(2), horizon=1.0)
        {init}

    def diffuse(self, t, x, dw):
        return 0.1 * dw

    def driver(self, t, x, y, z):
        return torch.zeros_like(y)

    def terminal(self, x):
        {terminal}
        return x.sum(-1) + {shift}

    {method}
"""


class Project:
    """A user's folder with a cheap equation, whose value is 2 + shift."""

    def __init__(self, folder, call):
        self.folder, self.call = folder, call
        self.settings = ["pde=custom", "pde.source=mine.py:Mine", "tolerance=5e-2", "model.iterations=10", "N=4"]
        self.equation()

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def equation(self, name="mine.py", top="", init="", terminal="", shift=0, method=""):
        self.write(name, EQUATION.format(top=top, init=init, terminal=terminal, shift=shift, method=method))

    def solve(self, *more, code=0):
        return self.call("bsde-solve", *self.settings, "hydra.run.dir=run", *more, code=code)

    def sweep(self, *more, code=0):
        return self.call("bsde-solve", "-m", *self.settings, "hydra.sweep.dir=sweep", *more, code=code)

    def record(self, folder="run"):
        return json.loads((self.folder / folder / "result.json").read_text())

    def rows(self, table="results"):
        return list(csv.DictReader((self.folder / "sweep" / f"{table}.csv").read_text().splitlines()))

    def values(self):
        return [round(float(row["value"])) for row in self.rows()]

    def files(self, folder="run"):
        return {path.name: path.read_bytes() for path in (self.folder / folder).glob("[!.]*.*")}


@pytest.fixture
def project(tmp_path, call):
    return Project(tmp_path, call)
