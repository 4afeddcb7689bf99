import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.formula import Formula
from benchmarks.rough_cases import DAY
from bsde_rl import Discretization, InitialValue, InputError, Picard, solve
from bsde_rl.checks.prepare import prepare
from bsde_rl.paths.grid import make_grid


def sourced(source, horizon=1.0):
    return Formula([1.0], horizon, driver=lambda t, x, y, z: source(t), terminal=lambda x: x[:, 0])


def integral(problem, halvings):
    grid = make_grid(problem, 4)
    for _ in range(halvings):
        grid = grid.refine()
    x = problem.x0.expand(grid.steps + 1, 1, 1)
    values = problem.driver(grid.times[:, 0], x, x[..., 0], x).double()
    return (grid.start_weight * values[:-1] + grid.end_weight * values[1:]).sum().item()


@given(st.floats(0.01, 29.9), st.sampled_from(["drift", "diffuse", "driver"]), st.sampled_from([1, 40]))
def test_one_day_in_30_years_is_found_in_any_function(day, method, dim):
    def factor(t):
        return (1 + 0.01 * ((t >= day) & (t < day + DAY)))[:, None] * (2 + (t / 10).sin())[:, None]

    methods = {
        "drift": lambda t, x: torch.cat([factor(t), 0 * x[:, 1:]], 1),
        "diffuse": lambda t, x, dw: torch.cat([factor(t) * dw[:, :1], dw[:, 1:]], 1),
        "driver": lambda t, x, y, z: -0.01 * factor(t)[:, 0] * y,
    }
    equation = Formula([1.0] * dim, 30.0, terminal=lambda x: x[:, 0], **{method: methods[method]})
    assert prepare(equation, Discretization()).breakpoints == pytest.approx([day, day + DAY], abs=1e-9)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("source", "horizon", "expected"),
    [
        (lambda t: ((t > 22.5) & (t <= 22.5 + DAY)) / DAY, 30, 1),
        (lambda t: ((t >= 22.5) & (t < 22.5 + DAY)) / DAY, 30, 1),
        (lambda t: (t < DAY) / DAY + (t > 30 - DAY) / DAY, 30, 2),
        (lambda t: (-(((t - 11.3) / DAY) ** 2)).exp() / DAY, 30, math.sqrt(math.pi)),
        (lambda t: (1 - ((t - 0.4) / DAY).abs()).relu() / DAY, 1, 1),
        (lambda t: (12 * t).floor() % 2, 30, 15),
        (lambda t: (t - 0.3).abs(), 1, 0.29),
        (lambda t: 1 + (2 * math.pi * t).sin(), 30, 30),
    ],
)
def test_rough_sources_are_integrated_rightly(source, horizon, expected, dtype):
    problem = prepare(sourced(source, horizon), Discretization(1.5))
    problem = replace(problem, dtype=dtype)
    coarse, fine = integral(problem, 4), integral(problem, 5)
    assert fine + (fine - coarse) / 3 == pytest.approx(expected, rel=2e-4)


@pytest.mark.parametrize("source", [lambda t: 0 * t + 1, lambda t: t.exp(), lambda t: (8 * t).sin()])
def test_a_smooth_function_gets_no_breakpoint(source):
    problem = prepare(sourced(source), Discretization())
    assert (problem.breakpoints, problem.calendar, problem.irregular) == ((), None, False)


def test_too_many_jumps_are_left_to_jitter_unless_they_stand_out():
    problem = prepare(sourced(lambda t: (365 * t).floor().sin() + 99 * (t > 7.7001), 10), Discretization())
    assert problem.irregular
    assert problem.breakpoints == pytest.approx([7.7001])


def test_the_grid_follows_the_variance():
    loud = Formula(
        [0.0],
        1.0,
        diffuse=lambda t, x, dw: (1 + 99 * ((t > 0.5) & (t < 0.51)))[:, None] * dw,
        terminal=lambda x: x[:, 0],
    )
    times = make_grid(prepare(loud, Discretization()), 20).times
    assert ((times > 0.5) & (times < 0.51)).sum() > 10


def test_a_jump_in_forward_time_is_mirrored():
    class Switched(InitialValue):
        def initial(self, x):
            return x[:, 0]

        def source(self, t, x, u, gradient):
            return (t > 0.2).to(u)

    assert prepare(Switched([0.0], 1.0), Discretization()).breakpoints == pytest.approx([0.8])


def test_picard_refuses_what_its_grids_would_step_over():
    with pytest.raises(InputError, match=r"cannot follow the jump or bump in time at t = 0\.4"):
        solve(sourced(lambda t: ((t > 0.4) & (t < 0.401)) * 1e3), model=Picard())


def masked(t, x, y, z):
    paid, within = torch.zeros_like(y), (t >= 0.5) & (t < 0.5 + DAY)
    paid[within] = (x[within, 7] > 4).to(y)
    return paid


@pytest.mark.parametrize(
    "driver",
    [
        lambda t, x, y, z: ((t >= 0.5) & (t < 0.5 + DAY)) * (x[:, 3] > 3),
        lambda t, x, y, z: (x[:, 3] > 2) * (x[:, 3] < 2.1) * (t >= 0.5) * (t < 0.5 + DAY),
        lambda t, x, y, z: torch.where((t - 0.5 - DAY / 2).abs() < DAY / 2, (x.amin(1) > 0) * y, 0.0),
        masked,
    ],
)
def test_a_date_that_matters_only_in_a_few_states_is_found(driver):
    equation = Formula([0.0] * 20, 1.0, driver=driver, terminal=lambda x: x[:, 0])
    assert prepare(equation, Discretization()).breakpoints == pytest.approx([0.5, 0.5 + DAY], abs=1e-9)
