"""Users' own networks and methods, and what each method supports."""

import csv
import io
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

from bsde_rl import ActorCritic, ActorCriticPaper, Box, DeepBSDE, InputError, Method, load, solve
from bsde_rl.analysis.control import closed_loop
from bsde_rl.analysis.z_error import z_error
from bsde_rl.equations import HJB, LinearQuadratic
from examples.own_method import ColeHopf
from examples.own_network import Radial

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_an_own_network_is_trained_corrected_and_saved(tmp_path):
    state, equation = torch.get_rng_state(), HJB(dim=10)
    solution = solve(equation, model=ActorCritic(network=Radial), tolerance=2e-3)
    assert solution.status == "ok"
    assert solution.value == pytest.approx(equation.reference(), rel=2e-3)
    assert z_error(solution) < 0.1
    assert torch.equal(state, torch.get_rng_state())
    solution.save(tmp_path)
    x = torch.ones(1, 10)
    assert torch.equal(load(tmp_path, network=Radial).gradient(0.5, x), solution.gradient(0.5, x))
    for network, message in ((None, "your own network, Radial"), (lambda d: nn.Linear(d, 1), "not the network")):
        with pytest.raises(InputError, match=message):
            load(tmp_path, network=network)


class Column(Radial):
    def forward(self, t, x):
        return super().forward(t, x)[:, None]


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (Radial(2), "must be a class"),
        (Column, r"Column returned shape \(61, 1\)"),
        (int, "must be a torch.nn.Module"),
        (nn.Linear, "raised TypeError"),
    ],
)
def test_a_network_that_cannot_be_used_is_named(network, message):
    with pytest.raises(InputError, match=message):
        solve(HJB(dim=2), model=ActorCritic(network=network))


def test_own_networks_and_methods_run_from_the_command_line(call, tmp_path):
    for name in ("own_network.py", "own_method.py"):
        shutil.copy(EXAMPLES / name, tmp_path)
    network = "own_network.py:Radial"
    call(
        "bsde-solve",
        "d=4",
        "N=4",
        "tolerance=0.1",
        "model.iterations=30",
        f"model.network={network}",
        "hydra.run.dir=run",
    )
    (tmp_path / "points.csv").write_text("x1,x2,x3,x4\n0,0,0,0\n")
    assert "--network" in call("bsde-eval", "run", "points.csv", code=2).stderr
    (row,) = csv.DictReader(io.StringIO(call("bsde-eval", "run", "points.csv", "--network", network).stdout))
    assert float(row["u"]) == pytest.approx(HJB(dim=4).reference(), rel=0.2)

    method = ("model=custom", "model.source=own_method.py:ColeHopf")
    call("bsde-solve", "-m", "d=10", "tolerance=0.02", *method, "model.paths=4000,16000", "hydra.sweep.dir=sweep")
    few, many = csv.DictReader((tmp_path / "sweep" / "results.csv").read_text().splitlines())
    assert float(few["error"]) == pytest.approx(2 * float(many["error"]), rel=0.1)
    assert float(many["relative_error"]) < 0.01
    assert "subclass of bsde_rl.Method" in call("bsde-solve", method[0], "model.source=builtins:dict", code=2).stderr


def test_a_method_must_return_a_solution():
    with pytest.raises(InputError, match=r"must return job\.solution"):
        solve(HJB(dim=2), model=type("Bare", (Method,), {"solve": lambda self, job: 1.0})())


ZERO, POINT = torch.zeros(1, 2), torch.zeros(2)
USES = {
    "u": lambda solution, folder: solution.u(0, ZERO),
    "gradient": lambda solution, folder: solution.gradient(0, ZERO),
    "z": lambda solution, folder: solution.z(0, ZERO),
    "covers": lambda solution, folder: solution.covers(0, ZERO),
    "closed_loop": lambda solution, folder: closed_loop(solution, 8, 4),
    "refine": lambda solution, folder: solution.refine(POINT),
    "refine_gradient": lambda solution, folder: solution.refine_gradient(POINT, paths=64),
    "save": lambda solution, folder: solution.save(folder),
}


@pytest.mark.parametrize(
    ("model", "supported"),
    [
        (ActorCritic(iterations=10, budget=1), {*USES, "region"}),
        (ActorCritic(iterations=10, budget=1, network=Radial), {*USES, "region"}),
        (ActorCriticPaper(iterations=10), {"z", "covers", "closed_loop"}),
        (DeepBSDE(iterations=10), {"z", "covers", "closed_loop"}),
        (ColeHopf(100), set()),
    ],
)
def test_every_method_runs_or_refuses_every_use(model, supported, tmp_path):
    equation, options = LinearQuadratic(dim=2, start=0.0, lam=0.1), {"model": model, "tolerance": 0.2, "steps": 4}
    solution, ran = solve(equation, **options), set()
    for name, use in (USES | {"region": lambda *_: solve(equation, region=Box(-1, 1), **options)}).items():
        try:
            use(solution, tmp_path)
            ran.add(name)
        except InputError as refusal:
            assert "cannot be" in str(refusal) or "takes no region" in str(refusal)
    assert ran == supported
