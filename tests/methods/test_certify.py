import pickle

import pytest
import torch
from torch import nn

from benchmarks.cases import call
from benchmarks.formula import Formula
from bsde_rl import InputError, certify
from bsde_rl.equations import HJB, AllenCahn, LinearQuadratic


def assert_no_miss(solution, truth):
    assert solution.status == "failed" or abs(solution.value - truth) <= solution.error


def test_a_good_function_gets_a_narrow_interval_with_no_training():
    equation = LinearQuadratic(dim=3)
    solution = certify(equation, lambda t, x: 1.01 * equation.exact(t, x), tolerance=2e-3)
    assert (solution.status, solution.parameters) == ("ok", 0)
    assert {event.phase for event in solution.history} == {"estimating"}
    assert solution.network_value == pytest.approx(1.01 * equation.reference())
    assert solution.lower < equation.reference() < solution.upper < solution.network_value
    x = torch.full((1, 3), 0.5, dtype=torch.float64)
    torch.testing.assert_close(solution.gradient(0, x), 1.01 * x)
    assert solution.refine(x[0], tolerance=1e-2).value == pytest.approx(0.375 + 1.039721, rel=1e-2)
    with pytest.raises(InputError, match="cannot be saved"):
        solution.save("unused")


def test_any_function_serves_a_linear_equation():
    solution = certify(call(), lambda t, x: 0.6 * x[:, 0], tolerance=1e-2)
    assert solution.status == "ok"
    assert_no_miss(solution, 10.45058)


@pytest.mark.parametrize(
    ("equation", "u"),
    [
        (HJB(lam=50), lambda t, x: 0 * t),  # no z to show which directions are curved
        (AllenCahn(dim=2), lambda t, x: 0 * t),  # on the driver's inflection
        (HJB(dim=10), lambda t, x: -x.square().sum(1)),
        (LinearQuadratic(dim=2), lambda t, x: LinearQuadratic(dim=2).exact(t, x) + 0.003 * (200 * x[:, 0]).sin()),
    ],
)
def test_a_poor_function_is_never_a_miss(equation, u):
    solution = certify(equation, u, budget=0.5, tolerance=1e-3)
    assert solution.status != "ok"
    assert_no_miss(solution, equation.reference())


class Line(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(1, 1, dtype=torch.float16)
        nn.init.ones_(self.layer.weight), nn.init.zeros_(self.layer.bias)

    def forward(self, t, x):
        return self.layer(x)[:, 0]


def first(x):
    return x[:, 0]


def test_a_module_is_used_in_our_float_type_and_left_as_it_was():
    module = Line()
    solution = pickle.loads(pickle.dumps(certify(Formula([2.0], 1.0, terminal=first), module)))
    assert solution.value == pytest.approx(2, abs=1e-5) == solution.refine([2.0]).value
    assert (module.layer.weight.dtype, module.layer.weight.requires_grad, module.training) == (
        torch.float16,
        True,
        True,
    )


@pytest.mark.parametrize(
    ("u", "message"),
    [
        (3.0, "must be a function"),
        (lambda t, x: x, r"u returned shape \(61, 2\)"),
        (lambda x: x[:, 0], "u raised TypeError"),
        (lambda t, x: x.detach().square().sum(1), "autograd cannot see"),
        (lambda t, x: x.sum(1) - x.mean(), "mixes rows"),
    ],
)
def test_a_function_that_cannot_be_used_is_named(u, message):
    with pytest.raises(InputError, match=message):
        certify(HJB(dim=2), u)
