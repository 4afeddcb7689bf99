import itertools
import math

import pytest
import torch

from benchmarks.formula import Formula
from benchmarks.rough_cases import SLOW
from bsde_rl import Discretization
from bsde_rl.checks.prepare import prepare
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import Increment, draw, stream
from bsde_rl.paths.rollout import Decision, paths_from_x0, rollout, simulate
from bsde_rl.paths.schemes import AdditiveHeun, Euler, Exact, Heun, Lognormal, Platen, Skewed, scheme_for

CPU = torch.device("cpu")
LOGNORMAL = {"drift": lambda t, x: 0.5 * x, "diffuse": lambda t, x, dw: 0.6 * x * dw}
SHIFTED = {"drift": lambda t, x: 0.5 * (x + 1), "diffuse": lambda t, x, dw: 0.6 * (x + 1) * dw}
HORIZON = 0.25
SQUARE = math.exp(1.36 * HORIZON)  # the mean of x^2 at the horizon


def equation(noise_dim=1, **methods):
    return Formula([1.0], HORIZON, noise_dim, terminal=lambda x: x[:, 0] ** 2, **methods)


def mean_on_a_tree(problem, steps):
    """Every scheme gets the same noise: all paths of Gauss-Hermite's three points, which match five moments."""
    grid, shape = make_grid(problem, steps), (steps, problem.noise_dim)
    units = torch.tensor(list(itertools.product((-1.0, 0.0, 1.0), repeat=math.prod(shape))), dtype=torch.float64)
    chances = (4 - 3 * units.abs()).div(6).prod(1)
    dw = (3 * HORIZON / steps) ** 0.5 * units.view(-1, *shape).transpose(0, 1)[:, None]
    return float(problem.terminal(simulate(problem, grid, problem.x0, Increment(dw)).x[-1])[0] @ chances)


@pytest.mark.parametrize(
    ("scheme", "methods", "truth"),
    [
        (Euler, LOGNORMAL, SQUARE),
        (Platen, SHIFTED, 4 * SQUARE - 4 * math.exp(0.5 * HORIZON) + 1),
        (
            Heun,
            SHIFTED | {"noise_dim": 2, "diffuse": lambda t, x, dw: (x + 1) * (0.36 * dw[:, :1] + 0.48 * dw[:, 1:])},
            4 * SQUARE - 4 * math.exp(0.5 * HORIZON) + 1,
        ),
        (AdditiveHeun, {"drift": lambda t, x: -x}, (1 + math.exp(-2 * HORIZON)) / 2),
    ],
)
def test_each_scheme_has_the_weak_order_that_it_declares(scheme, methods, truth):
    problem = prepare(equation(**methods), Discretization(euler=scheme is Euler))
    assert type(scheme_for(problem)) is scheme
    coarse, fine = (mean_on_a_tree(problem, steps) - truth for steps in (2, 4))
    assert math.log2(coarse / fine) == pytest.approx(scheme.order, abs=0.15)
    assert abs(scheme_for(problem).extrapolate(fine, coarse)) < 0.15 * abs(fine)


def test_an_exact_step_ends_at_one_point_on_any_grid():
    exact_step = lambda t, x, dt, dw: x * (0.32 * dt[:, None] + 0.6 * dw).exp()  # noqa: E731
    problem = prepare(equation(**LOGNORMAL, exact_step=exact_step), Discretization())
    grid = make_grid(problem, 2)
    fine = draw(problem, grid.dt, 5, Noise(CPU, 0))
    ends = [
        simulate(problem, *case).x[-1]
        for case in ((grid, problem.x0, fine), (grid.coarsen(), problem.x0, fine[:1].merge(fine[1:])))
    ]
    assert type(scheme_for(problem)) is Exact
    torch.testing.assert_close(*ends)


@pytest.mark.parametrize(("turning", "exact"), [(0.0, True), (1.0, False)])
def test_correlated_prices_step_exactly_while_their_loadings_stay_put(turning, exact):
    def diffuse(t, x, dw):
        return x * ((0.36 + turning * t[:, None]) * dw[:, :1] + 0.48 * dw[:, 1:])

    problem = prepare(equation(2, drift=LOGNORMAL["drift"], diffuse=diffuse), Discretization())
    assert (type(scheme_for(problem)) is not Heun) == exact
    assert not exact or mean_on_a_tree(problem, 4) == pytest.approx(SQUARE, rel=1e-5)


def test_a_tilt_moves_the_mean_and_a_push_does_not():
    problem = prepare(equation(), Discretization())
    grid, x = make_grid(problem, 4), problem.x0.repeat(1, 100_000, 1)
    decision = Decision(tilt=torch.full_like(x, 2.0), push=torch.full_like(x, -1.0))
    steps = list(rollout(problem, grid, x, stream(problem, grid, 100_000, Noise(CPU, 0)), lambda *_: decision))
    weights = sum(step.log_likelihood for step in steps).exp()
    assert steps[-1].end.mean().item() == pytest.approx(1 + HORIZON, abs=0.01)
    assert (weights * steps[-1].end[..., 0]).mean().item() == pytest.approx(1 + 2 * HORIZON, abs=0.01)


def test_a_lognormal_equation_is_stepped_exactly():
    problem = prepare(equation(**LOGNORMAL), Discretization())
    paths = paths_from_x0(problem, 3, 5, Noise(CPU, 0))
    assert type(scheme_for(problem)) is Lognormal
    torch.testing.assert_close(paths.x[-1], (0.32 * HORIZON + 0.6 * paths.dw.sum(0)).exp())


@pytest.mark.parametrize("name", ["cir_bond", "heston"])
@pytest.mark.parametrize("level", [0.0, 1e-4, 1e-2, 1.0])
def test_a_square_root_stays_above_zero_and_keeps_its_moments(name, level):
    problem = prepare(SLOW[name](), Discretization())
    t, x = torch.zeros(1).double(), problem.x0.repeat(1, 400_000, 1)
    dt, x[..., -1] = t + 0.02, level
    dw = draw(problem, dt, 400_000, Noise(CPU, 0)).dw
    end, bend = scheme_for(problem).move(t, x, dt, dw, None)
    speed, mean, noise = (0.1, 0.1, 0.5) if name == "cir_bond" else (1.0, 0.04, 1.0)
    decay = math.exp(-speed * 0.02)
    variance = noise**2 / speed * (1 - decay) * (level * decay + mean * (1 - decay) / 2)
    assert type(scheme_for(problem)) is Skewed
    assert end[..., -1].min() > -1e-12
    assert end[..., -1].mean().item() == pytest.approx(mean + (level - mean) * decay, rel=0.02)
    assert end[..., -1].var().item() == pytest.approx(variance, rel=0.04)
    assert (bend.mean(1).abs() < 4 * bend.std(1) / 400_000**0.5).all()
