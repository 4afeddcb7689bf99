import pytest
import torch

from benchmarks.formula import Formula
from bsde_rl import Discretization
from bsde_rl.checks.driver import driver_kind
from bsde_rl.checks.prepare import prepare


def prepared(**methods):
    return prepare(Formula([0.2] * 3, 1.0, terminal=lambda x: x.sum(1), **methods), Discretization())


@pytest.mark.parametrize(
    ("methods", "slow", "irregular", "walls"),
    [
        ({"diffuse": lambda t, x, dw: (1 + x.sin() / 2) * dw, "drift": lambda t, x: -(x**3)}, False, False, ()),
        ({"diffuse": lambda t, x, dw: x.abs().clamp(0.5, 1) * dw, "drift": lambda t, x: -x.relu()}, False, False, ()),
        ({"diffuse": lambda t, x, dw: (x[:, 2:] < 1) * dw}, True, True, ()),
        ({"diffuse": lambda t, x, dw: (1 + x.sin() / 2 + 0.1 * (x > 0.5)) * dw}, True, True, ()),
        ({"diffuse": lambda t, x, dw: (1.5 + (2000 * x).tanh()) * dw}, True, True, ()),
        ({"diffuse": lambda t, x, dw: (x - 1).abs().sqrt() * dw}, True, True, ()),
        ({"drift": lambda t, x: -x.sign()}, True, True, ()),
        ({"driver": lambda t, x, y, z: -y * (x[:, 1] > 1)}, False, True, ()),
        ({"diffuse": lambda t, x, dw: x.relu().sqrt() * dw, "drift": lambda t, x: 0.2 - x}, False, False, (0, 1, 2)),
    ],
)
def test_roughness_in_x(methods, slow, irregular, walls):
    problem = prepared(**methods)
    assert (problem.slow, problem.irregular, problem.walls) == (slow, irregular, walls)


@pytest.mark.parametrize(
    ("driver", "kind"),
    [
        (lambda t, x, y, z: 0 * y, (True, False, False)),
        (lambda t, x, y, z: x[:, 0].sin() * y + z[:, 1] + 1, (True, False, True)),
        (lambda t, x, y, z: -y + (y - 40).relu(), (False, False, False)),
        (lambda t, x, y, z: z.norm(dim=1), (False, False, False)),
        (lambda t, x, y, z: -z.square().sum(1) * (x[:, 0] > 3), (False, False, True)),
        (lambda t, x, y, z: -0.3 * (z[:, 2] > 1.2), (False, True, False)),
        (lambda t, x, y, z: torch.where(y > 1, -0.02, -0.05) * y, (False, True, False)),
    ],
)
def test_the_kind_of_driver(driver, kind):
    problem = prepared(driver=driver)
    assert driver_kind(problem, problem.x0, lambda t, x: (x.sum(-1), torch.ones_like(x)), 1.0)[:3] == kind


def test_the_curvature_of_a_quadratic_driver():
    problem = prepared(driver=lambda t, x, y, z: y - 20 * z.square().sum(1))
    kind = driver_kind(problem, problem.x0, lambda t, x: (x.sum(-1), torch.ones_like(x)), 1.0)
    assert kind.curvature == pytest.approx(40)
