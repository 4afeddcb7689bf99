import math

import pytest
import torch

from benchmarks.formula import Formula
from bsde_rl import (
    Absorb,
    ActorCriticPaper,
    Box,
    DeepBSDE,
    Exercise,
    InputError,
    Jumps,
    Payment,
    Picard,
    Reflect,
    Update,
    certify,
    solve,
)


def equation(*events, horizon=1.0, **methods):
    return Formula([0.0], horizon, events=events, **{"terminal": lambda x: x[:, 0]} | methods)


def inside(t, x):
    return 1 - x[:, 0].abs()


def one(t, x, y, z):
    return torch.ones_like(y)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: equation(Payment(1, [0.5, 1.5])), "date 1.5, which is not between 0 and the horizon"),
        (lambda: equation(Exercise(1, [-0.1])), "date -0.1"),
        (lambda: equation(Payment(1, [0.5, 0.5])), "one date twice"),
        (lambda: equation(Payment(1, [math.nan])), "finite times"),
        (lambda: equation(Update("x", [0.5])), "must be a function"),
        (lambda: equation(inside), "events must be a list of values"),
        (lambda: equation(Reflect(lambda t, x: x[:, 0] - 1)), "x0 lies outside the domain of events.0. .Reflect."),
        (lambda: equation(Absorb(lambda t, x: x[:, 0] - 1), horizon=math.inf), "x0 lies outside"),
        (lambda: equation(Jumps(lambda t, x: x[:, 0], lambda t, x, mark: mark, 1)), "must not be negative"),
        (lambda: equation(Jumps(1e6, lambda t, x, mark: mark, 1)), "the limit is"),
        (lambda: equation(Jumps(1, lambda t, x, mark: mark[:, 0], 1)), r"Jumps\).move returned shape"),
        (lambda: equation(Exercise(lambda t, x: x)), r"Exercise\).payoff returned shape"),
        (lambda: equation(Absorb(lambda t, x: 1 - x.sum())), r"Absorb\).distance returned shape"),
        (lambda: equation(Absorb(lambda t, x: x[:, 0] > -1)), "must fall to zero continuously"),
        (lambda: equation(horizon=math.inf, driver=one), "its paths do not end"),
        (lambda: equation(Reflect(inside), horizon=math.inf, driver=one), "its paths do not end"),
        (lambda: equation(Absorb(lambda t, x: 1 + x[:, 0]), horizon=math.inf, driver=one), "end too slowly"),
        (lambda: equation(Absorb(inside), horizon=math.inf, driver=lambda t, x, y, z: t), "driver depends on t"),
        (lambda: equation(Payment(1, [1]), horizon=math.inf), "a stationary problem cannot have"),
        (lambda: equation(Exercise(1), horizon=math.inf), r"Exercise\) is not supported in a stationary problem"),
    ],
)
def test_a_fault_is_named(make, words):
    with pytest.raises(InputError, match=words):
        solve(make(), time_limit=20)


@pytest.mark.parametrize("model", [Picard, DeepBSDE, ActorCriticPaper])
def test_other_methods_refuse_by_name(model):
    with pytest.raises(InputError, match=f"model={model.name} takes no Absorb"):
        solve(equation(Absorb(inside)), model=model())
    with pytest.raises(InputError, match="takes no infinite horizon"):
        solve(equation(horizon=math.inf), model=model())


def test_certify_refuses_exercise():
    with pytest.raises(InputError, match="takes no Exercise"):
        certify(equation(Exercise(1)), lambda t, x: x[:, 0])


def test_a_knock_out_at_the_start_is_an_answer():
    knocked = equation(Absorb(lambda t, x: x[:, 0] - 1, value=3))
    solution = solve(knocked)
    assert (solution.status, solution.value, solution.error) == ("ok", 3, 0)
    assert "ends at once" in solution.message
    with pytest.raises(InputError, match="x0 lies outside"):
        solve(knocked, region=Box(-1, 2))
