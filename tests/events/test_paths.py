"""What events do to paths, against closed forms, with no network."""

import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.special import ndtr

from benchmarks.formula import Formula
from bsde_rl import Absorb, Discretization, Exercise, Jumps, Payment, Reflect, Switch, Update
from bsde_rl.checks.prepare import prepare
from bsde_rl.methods.actor_critic.residual import _carried_back
from bsde_rl.noise import Noise
from bsde_rl.paths.barriers import nearness, unfelt_noise
from bsde_rl.paths.dates import opening
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import draw, stream
from bsde_rl.paths.rollout import idle, paths_from, paths_from_x0, rollout, simulate

CPU = torch.device("cpu")


def problem_with(*events, x0=(0.0,), **methods):
    return prepare(Formula(x0, 1.0, events=events, **{"terminal": lambda x: x[:, 0]} | methods), Discretization())


def assert_mean(sample, truth, slack=0.0):
    assert abs(sample.mean() - truth) < 4 * sample.std() / sample.numel() ** 0.5 + slack


def normal(x):
    return ndtr(torch.tensor(x)).item()


@pytest.mark.parametrize("distance", [lambda t, x: 1 + x[:, 0], lambda t, x: 7 + 7 * x])
def test_one_step_has_the_exact_chance_and_time_of_a_touch(distance):
    problem = problem_with(Absorb(distance))
    flow = paths_from_x0(problem, 1, 200_000, Noise(CPU, 0)).flow
    assert_mean(flow.survival, 2 * normal(1.0) - 1)
    assert_mean(flow.lived, torch.erf((2 * (torch.arange(4000) + 0.5) / 4000).rsqrt()).mean())


def test_a_curved_distance_and_a_varying_speed_leave_little_bias():
    problem = problem_with(
        Absorb(lambda t, x: x[:, 0] ** 2 - 0.64),
        x0=[1.0],
        drift=lambda t, x: 0.045 * x,
        diffuse=lambda t, x, dw: 0.3 * x * dw,
    )
    survival = paths_from_x0(problem, 4, 200_000, Noise(CPU, 0)).flow.survival.prod(0)
    assert_mean(survival, 2 * normal(-math.log(0.8) / 0.3) - 1, slack=1e-3)


def test_the_value_of_a_barrier_is_read_on_it():
    seen = []
    events = Absorb(lambda t, x: 1 - x.square().sum(-1), lambda t, x: seen.append(x) or x[:, 0])
    problem = problem_with(events, x0=[0.6, 0.6])
    seen.clear()
    paths_from(problem, make_grid(problem, 1, end=torch.tensor([0.01])), problem.x0, 500, Noise(CPU, 0))
    radius = torch.cat(seen).norm(dim=-1)
    assert len(radius) > 50
    assert radius.min() >= 1
    assert radius.max() < 1.002


def test_the_noise_that_a_touch_cuts_off_has_mean_zero():
    problem, t = problem_with(Absorb(lambda t, x: 0.3 + x[:, 0])), torch.zeros(1, dtype=torch.float64)
    near = nearness(problem, problem.agenda.barriers[0], t, problem.x0[None, None])
    unfelt = unfelt_noise(problem, near, t + 1, draw(problem, t + 1, 200_000, Noise(CPU, 0)).dw)
    assert_mean(unfelt, 0.0)
    assert unfelt.std() > 0.3


def test_reflection_stays_inside_and_earns_the_local_time():
    problem = problem_with(Reflect(lambda t, x: 3 * x[:, 0], flux=1.0))
    paths = paths_from_x0(problem, 5, 50_000, Noise(CPU, 0))
    assert paths.x.min() >= 0
    assert_mean(paths.x[-1], (2 / math.pi) ** 0.5)
    assert_mean(paths.flow.cash.sum(0), (2 / math.pi) ** 0.5)


def test_corners_reflect_in_every_face():
    problem = problem_with(Reflect(lambda t, x: torch.cat([x, 1 - x], -1)), x0=[0.1] * 6)
    x = paths_from_x0(problem, 3, 2000, Noise(CPU, 0)).x
    assert 0 <= x.min() <= x.max() <= 1


@pytest.mark.parametrize("rate", [1e-4, 5.0])
def test_jumps_have_their_law_once_weighted(rate):
    problem = problem_with(Jumps(rate, lambda t, x, mark: 2 + mark, 1), diffuse=lambda t, x, dw: 0 * dw)
    grid, x = make_grid(problem, 3), problem.x0.repeat(1, 50_000, 1)
    steps = list(rollout(problem, grid, x, stream(problem, grid, 50_000, Noise(CPU, 0)), idle))
    weight, end = sum(step.log_likelihood for step in steps).exp(), steps[-1].end[..., 0]
    assert (end != 0).double().mean() > 0.2
    assert_mean(weight * end, 2 * rate)
    assert_mean(weight * end**2, 5 * rate + 4 * rate**2)
    assert_mean(weight * sum(step.leaps[0].surprise * (step.leaps[0].landing - step.x)[..., 0] for step in steps), 0.0)


def test_grids_share_their_jumps():
    problem = problem_with(Jumps(3.0, lambda t, x, mark: mark, 1))
    grid = make_grid(problem, 3).refine()
    fine = draw(problem, grid.dt, 200, Noise(CPU, 0))
    ends = (
        simulate(problem, grid, problem.x0, fine),
        simulate(problem, grid.coarsen(), problem.x0, fine[::2].merge(fine[1::2])),
    )
    torch.testing.assert_close(ends[0].x[-1], ends[1].x[-1])


def test_a_switch_turns_with_the_chance_of_a_touch():
    turn = Switch(lambda t, x: 1 + x[:, 0], lambda t, x: torch.stack([x[:, 0], torch.ones_like(t)], -1))
    problem = problem_with(turn, x0=[0.0, 0.0], diffuse=lambda t, x, dw: dw * torch.tensor([1.0, 0.0]))
    assert_mean(paths_from_x0(problem, 3, 100_000, Noise(CPU, 0)).x[-1, ..., 1], 2 * normal(-1.0))


@given(st.permutations(["pay", "double", "end", "offer"]), st.floats(-3, 3), st.floats(-5, 5))
def test_events_of_one_date_act_in_the_order_listed(order, start, later):
    events = {
        "pay": Payment(lambda t, x: x[:, 0], [0.5]),
        "double": Update(lambda t, x: 2 * x, [0.5]),
        "end": Absorb(lambda t, x: 2 - x[:, 0], -1.0, [0.5]),
        "offer": Exercise(lambda t, x: 1 - x[:, 0], [0.5]),
    }

    def value(names, x):
        if not names:
            return later
        rest = value(names[1:], 2 * x if names[0] == "double" else x)
        return {"pay": x + rest, "double": rest, "end": rest if x < 2 else -1, "offer": max(1 - x, rest)}[names[0]]

    problem, x = problem_with(*map(events.get, order)), torch.tensor([[[start]]], dtype=torch.float64)
    flow, _ = opening(problem, x.new_tensor([0.5]), x)
    assert flow.settle(x.new_tensor([[later]])).item() == pytest.approx(value(order, start))


def test_groups_meet_each_date_once_whatever_their_grids():
    problem = problem_with(Payment(lambda t, x: t, [0.25, 0.7, 1.0]))
    starts = torch.tensor([0.0, 0.25, 0.3, 0.9], dtype=torch.float64)
    grid = make_grid(problem, 5, starts, Noise(CPU, 0).uniform(4))
    paid = paths_from(replace(problem, dtype=torch.float32), grid, problem.x0, 2, Noise(CPU, 1)).flow.cash.sum(0)
    assert paid[:, 0].tolist() == pytest.approx([1.95, 1.7, 1.7, 1.0])


@given(st.integers(1, 40))
def test_sums_carried_back_match_a_plain_loop(steps):
    terms, survival = Noise(CPU, steps).uniform(2, steps, 3)
    expected = [torch.zeros(3)]
    for term, chance in zip(terms.flip(0), survival.flip(0), strict=True):
        expected.append(term + chance * expected[-1])
    torch.testing.assert_close(_carried_back(terms, survival), torch.stack(expected[:0:-1]))
