import pytest
import torch

from benchmarks.cases import call
from benchmarks.families import FAMILIES, draw
from benchmarks.formula import Formula
from bsde_rl import Discretization, InputError, check_exact
from bsde_rl.analysis.references import references
from bsde_rl.checks.prepare import prepare
from bsde_rl.equations import HJB, AllenCahn, Barenblatt, Basket, DefaultRisk, LinearQuadratic, PricingOption, built_in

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
    assert check_exact(EQUATIONS[name]()) is None


@pytest.mark.parametrize("dim", [1, 7, 300])
@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ({"driver": lambda t, x, y, z: -1.05 * z.square().sum(1) / 2}, "leaves up to"),
        ({"diffuse": lambda t, x, dw: dw}, "leaves up to"),
        ({"drift": lambda t, x: 0.1 * x}, "leaves up to"),
        ({"terminal": lambda x: 1.01 * x.square().sum(1)}, "from LinearQuadratic.terminal"),
    ],
)
def test_an_exact_solution_of_another_equation_is_noticed(slip, message, dim):
    equation = LinearQuadratic(dim=dim)
    vars(equation).update(slip)
    assert message in check_exact(equation)


def test_a_reference_is_computed_in_float64_as_written():
    third = torch.tensor([1.0], dtype=torch.float32)
    equation = Formula([0.0], 1.0, reference=lambda: (third.double().cpu() / 3).item())
    assert references(equation) == (1 / 3, None)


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
