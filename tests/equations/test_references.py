from dataclasses import replace

import pytest
import torch

from benchmarks.cases import call
from benchmarks.families import FAMILIES, draw
from bsde_rl import Discretization, InputError
from bsde_rl.core.noise import Noise
from bsde_rl.core.paths import plain_paths
from bsde_rl.core.probe import prepare
from bsde_rl.equations import HJB, AllenCahn, Barenblatt, Basket, DefaultRisk, PricingOption, built_in

CLOSED_FORMS = ("hjb", "burgers", "reaction_diffusion", "quadratic_gradients", "barenblatt", "linear_quadratic")
MARKET = {
    "tickers": ["A", "B"],
    "spots": [90.0, 115.0],
    "volatilities": [0.2, 0.35],
    "weights": [0.7, 0.3],
    "dividends": [0.01, 0.03],
    "correlation": [[1, -0.4], [-0.4, 1]],
}
EQUATIONS = {
    f"{name}-{dim}": lambda name=name, dim=dim: built_in(name)(dim=dim) for name in CLOSED_FORMS for dim in (1, 7)
}
EQUATIONS |= {name: lambda name=name: draw(name, 3) for name in FAMILIES}
EQUATIONS |= {"call": call, "hjb-lam": lambda: HJB(dim=3, lam=0.2, horizon=2.0)}
EQUATIONS |= {kind: lambda kind=kind: Basket(**MARKET, average="geometric", payoff=kind) for kind in ("call", "put")}


@pytest.mark.parametrize("name", EQUATIONS)
def test_the_closed_form_solves_its_equation(name):
    problem = replace(prepare(EQUATIONS[name](), Discretization(), "cpu"), foreign_constants=True)
    paths = plain_paths(problem, 20, 6, Noise(problem.device, 0))
    t, x = paths.times[8].repeat(6).requires_grad_(), paths.x[8, 0].clone()
    x = (x.abs() if name == "square_root_bond" else x).requires_grad_()
    u = problem.call("exact", t, x)
    rate, gradient = torch.autograd.grad(u.sum(), (t, x), create_graph=True)
    columns = [
        problem.call("diffuse", t, x, axis.repeat(6, 1)).detach() for axis in torch.eye(problem.noise_dim).double()
    ]
    z = torch.stack([(gradient * column).sum(1) for column in columns], 1)
    curvature = sum(
        (torch.autograd.grad((gradient * column).sum(), x, retain_graph=True)[0] * column).sum(1) for column in columns
    )
    terms = torch.stack(
        [rate, (problem.call("drift", t, x) * gradient).sum(1), curvature / 2, problem.call("driver", t, x, u, z)]
    )
    assert terms.sum(0).abs().max() < 1e-5 * terms.abs().max()
    ending = problem.call("exact", torch.full_like(t, problem.horizon * (1 - 1e-14)), x)
    torch.testing.assert_close(ending, problem.call("terminal", x).double(), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "parameters", "expected"),
    [
        ("hjb", {}, 4.5901617),
        *[("hjb", {"lam": lam}, value) for lam, value in ((10, 4.492929), (40, 4.01307), (50, 3.724176))],
        *[("hjb", {"dim": dim}, value) for dim, value in ((1, -0.0873538), (2, 0.399817), (1000, 6.906255))],
        *[("allen_cahn", {"dim": dim}, value) for dim, value in ((100, 0.05278136), (10, 0.3165127), (1, 0.5664716))],
        ("burgers", {}, 0.5),
        ("reaction_diffusion", {}, 1.6),
        ("quadratic_gradients", {}, 0.84147098),
        ("barenblatt", {}, 77.104879),
        ("linear_quadratic", {}, 8.465736),
    ],
)
def test_references(name, parameters, expected):
    assert built_in(name)(**parameters).reference() == pytest.approx(expected, rel=1.5e-6)


def test_a_reference_is_absent_when_the_parameters_change():
    assert PricingOption(steps=7).reference() == 21.174
    assert PricingOption(dim=99).reference() is None
    assert DefaultRisk(recovery=0.5).reference() is None
    assert AllenCahn(horizon=0.2).published_reference() is None


def test_a_subclass_that_changes_the_equation_inherits_no_answers():
    class Calmer(Barenblatt):
        def diffuse(self, t, x, dw):
            return 0.1 * x * dw

    assert Calmer().reference() is None
    assert not prepare(Calmer(), Discretization(), "cpu").steps_exactly


@pytest.mark.parametrize("parameters", [{"dim": 0}, {"dim": 10**10}, {"lam": float("nan")}, {"horizon": -1}])
def test_bad_parameters(parameters):
    with pytest.raises(InputError, match="must be"):
        HJB(**parameters)
