import math
from dataclasses import replace

import pytest
import torch

from benchmarks.cases import blow_up
from benchmarks.families import draw
from benchmarks.formula import Formula
from bsde_rl.checks.prepare import prepare
from bsde_rl.equations import HJB, AllenCahn, Barenblatt, DefaultRisk
from bsde_rl.errors import InputError
from bsde_rl.history import History
from bsde_rl.methods.picard import series
from bsde_rl.methods.picard.estimate import estimate_by_picard
from bsde_rl.methods.picard.functions import Functions, Meter
from bsde_rl.methods.picard.iterates import Iterates, LinearPart
from bsde_rl.noise import Noise
from bsde_rl.problem.problem import Structure
from bsde_rl.sampling.estimate import Tolerance
from bsde_rl.settings import Discretization


@pytest.fixture(autouse=True)
def fewer_first_repeats(monkeypatch):
    monkeypatch.setattr(series, "_LEAST_TERM_WORK", 0.004)


def prepared(equation):
    return prepare(equation, Discretization(), "cpu")


def picard(equation, tolerance=1e-2, budget=3.0, seed=0, history=None):
    problem = prepared(equation) if hasattr(equation, "reference") else equation
    return estimate_by_picard(problem, Tolerance(tolerance), budget, Noise(problem.device, seed), history or History())


def assert_covers(estimate, truth, status="ok"):
    assert estimate.status == status, estimate.message
    assert abs(estimate.value - truth) <= estimate.error
    assert estimate.error == pytest.approx(sum(estimate.sources.values()))


def logistic():
    """u = 1 / (1 + e^-(T - t)): a driver that no discount removes."""
    return Formula([0], 1.0, driver=lambda t, x, y, z: y * (1 - y), terminal=lambda x: torch.full_like(x[:, 0], 0.5))


def singular_noise():
    """Two states on one noise: a lognormal one and 2 W. With g = 2 + sin W, Cole-Hopf gives the value."""
    nodes = torch.linspace(-8, 8, 2001, dtype=torch.float64)
    weights = (-(nodes**2) / 2).softmax(0)
    return Formula(
        [1, 0],
        0.25,
        1,
        answer=-2 * (weights @ (-(2 + (nodes / 2).sin()) / 2).exp()).log().item(),
        diffuse=lambda t, x, dw: torch.stack([0.3 * x[:, 0], torch.full_like(t, 2)], 1) * dw,
        driver=lambda t, x, y, z: -z.square().sum(1) / 4,
        terminal=lambda x: 2 + (x[:, 1] / 2).sin(),
    )


# Each tolerance is below half of what the driver adds to the value, so dropping the driver fails.
@pytest.mark.parametrize(
    ("make", "tolerance"),
    [
        (DefaultRisk, 3e-3),  # the driver adds -6%
        (AllenCahn, 3e-3),  # 26%
        (HJB, 8e-4),  # -0.22%
        (lambda: Barenblatt(dim=10), 1e-2),  # 5%
        (singular_noise, 5e-3),  # -2.4%
        (lambda: draw("gaussian_bond", 0), 1e-2),  # g = 1, and the bond is far from it
    ],
    ids=["default_risk", "allen_cahn", "hjb", "barenblatt", "singular_noise", "gaussian_bond"],
)
def test_the_interval_holds_the_truth(make, tolerance):
    equation = make()
    assert_covers(picard(equation, tolerance), equation.reference())


def test_the_corrections_carry_a_nonlinear_driver():
    assert_covers(picard(logistic(), 3e-4), 1 / (1 + math.exp(-1)))


def test_eulers_bias_is_removed_and_bounded():
    """The paths do not vary, so Euler's bias is the only error."""
    growth = Formula([1], 1.0, drift=lambda t, x: x, diffuse=lambda t, x, dw: 0 * dw, terminal=lambda x: x[:, 0])
    estimate = picard(growth, 2e-4)
    assert_covers(estimate, math.e)
    assert estimate.sources["discretisation"] > 0


@pytest.mark.parametrize(
    ("terminal", "expected"),
    [(lambda x: x[:, 0] - 2 * x[:, 1], [-1.0, -2.0, 0.0]), (lambda x: x[:, 0] > 0, [(2 * math.pi) ** -0.5, 0.0, 0.0])],
    ids=["smooth", "jump"],
)
def test_z_is_sigma_transposed_times_the_gradient(terminal, expected):
    sigma = torch.tensor([[1.0, 0.0, 0.0], [1.0, 1.0, 0.0]])
    problem = prepared(Formula([0, 0], 1.0, 3, diffuse=lambda t, x, dw: dw @ sigma.T, terminal=terminal))
    linear = LinearPart(0.0, torch.zeros(3), torch.zeros(4))
    iterates = Iterates(Functions(problem, Meter()), linear, (1,), Noise(problem.device, 0))
    z = iterates.at_origin(iterates.first_field, 50_000)[0, :, 1:].mean(0)
    assert z.tolist() == pytest.approx(expected, abs=0.04)


def test_a_seed_gives_one_result_whatever_the_shortcuts():
    def forbidden(*arguments):
        raise AssertionError("read a shortcut or an answer")

    equation = DefaultRisk(dim=3)
    problem, state = prepared(equation), torch.get_rng_state()
    first = picard(problem)
    vars(equation).update(exact_step=forbidden, exact=forbidden, reference=forbidden)
    flipped = replace(problem, structure=Structure(additive=True))
    assert picard(flipped) == first
    assert picard(problem, seed=1).value != first.value
    assert torch.equal(torch.get_rng_state(), state)


def test_a_spent_budget_is_inaccurate_and_reports_on_the_way():
    history, equation = History(), AllenCahn(dim=10)
    estimate = picard(equation, 1e-6, budget=1.2, history=history)
    assert_covers(estimate, 0.3165127, "inaccurate")
    assert "model.budget" in estimate.message
    assert len(history.events) >= 3
    assert (history.events[-1].value, history.events[-1].error) == (estimate.value, estimate.error)


def test_a_value_of_zero_is_judged_against_the_payoff():
    assert_covers(picard(Formula([0] * 5, 1.0, terminal=lambda x: x.square().sum(1) - 5), 0.1), 0.0)


def test_a_payoff_that_no_path_met_is_not_called_zero():
    estimate = picard(Formula([0], 1.0, terminal=lambda x: x[:, 0] > 6), budget=0.3)
    assert_covers(estimate, 9.9e-10, "inaccurate")


def test_a_state_that_float32_cannot_hold():
    assert_covers(picard(Formula([1e8], 1.0, terminal=lambda x: (x[:, 0] - 1e8) ** 2)), 1.0)


def test_a_stiff_drift_starts_on_a_grid_that_is_stable():
    stiff = Formula([1], 1.0, drift=lambda t, x: -30 * x, terminal=lambda x: 1 + x[:, 0] ** 2)
    assert_covers(picard(stiff, 3e-2), 1 + 1 / 60)


@pytest.mark.parametrize("make", [lambda: HJB(lam=50), blow_up, lambda: draw("travelling_front", 0)])
def test_a_strong_driver_is_refused_by_name(make):
    with pytest.raises(InputError, match="Lipschitz constant"):
        picard(make())


def test_levels_that_do_not_settle_are_refused():
    with pytest.raises(InputError, match="did not settle"):
        picard(draw("oscillating", 1), budget=0.3)


def test_noise_that_does_not_fall_counts_as_error():
    """Made-up levels whose means have vanished, as when noisy iterates settle on a wrong value."""

    class Level:
        def __init__(self, deviation):
            self.deviation = deviation

    stalled = object.__new__(series.Series)
    stalled.ladders = [Level(0.5), Level(0.45)]
    assert stalled.stalled_noise == 0.45
    stalled.ladders = [Level(0.5), Level(0.2)]
    assert stalled.stalled_noise == 0


def test_a_payoff_that_is_undefined_far_out_fails():
    problem = prepared(Formula([0], 1.0, terminal=lambda x: (2.5 - x[:, 0]).log()))
    estimate = picard(problem, budget=0.5)
    assert (estimate.status, estimate.value, estimate.error) == ("failed", None, None)
    assert "NaN" in estimate.message
