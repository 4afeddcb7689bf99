import math

import pytest
import torch

from benchmarks.formula import Formula
from bsde_rl import Discretization
from bsde_rl.checks.prepare import prepare
from bsde_rl.methods.actor_critic.abandoned import abandoned_gain
from bsde_rl.methods.actor_critic.own_critic import FunctionCritic
from bsde_rl.methods.actor_critic.pilot import fly_pilot
from bsde_rl.noise import Noise

CPU = torch.device("cpu")


def far(t, x):
    """The cost of heading for a place ten standard deviations out: -5 at the start."""
    return 45 - 10 * x[:, 0] - 50 * (1 - t)


def both(t, x):
    """Staying costs 1."""
    return -torch.logaddexp(-far(t, x), -torch.ones_like(t))


@pytest.mark.parametrize("side", [1, -1], ids=["least cost", "greatest reward"])
def test_a_forgotten_strategy_is_weighed(side):
    equation = Formula(
        [0.0],
        1.0,
        driver=lambda t, x, y, z: -side * z.square().sum(1) / 2,
        terminal=lambda x: side * both(torch.ones_like(x[:, 0]), x),
    )
    problem = prepare(equation, Discretization())
    pilot = fly_pilot(problem, None, 10, Noise(CPU, 0))

    def gain(u):
        critic = FunctionCritic(problem, pilot, lambda t, x: side * u(t, x), Noise(CPU, 1))
        return abandoned_gain(critic, side, 200, Noise(CPU, 2))

    assert gain(far) == pytest.approx(math.log1p(math.exp(-6)), rel=0.05)
    assert gain(both) < gain(far) / 5
