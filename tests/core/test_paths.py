from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.families import draw
from benchmarks.formula import Formula
from bsde_rl import Adam, Discretization, Soap
from bsde_rl.core.noise import Noise
from bsde_rl.core.paths import node_weights, plain_paths, time_grid
from bsde_rl.core.probe import prepare
from bsde_rl.equations import HJB, DefaultRisk
from bsde_rl.estimation.newton import walk
from bsde_rl.models.actor_critic import Agent
from bsde_rl.models.building import build_agent
from bsde_rl.models.pilot import fly_pilot
from bsde_rl.models.published import SharedNetworks, StepwiseNetworks
from bsde_rl.training import returns, terminal
from bsde_rl.training.optimizers import make_update

CPU, META = torch.device("cpu"), torch.device("meta")


@given(st.integers(1, 50), st.floats(1, 3), st.floats(0.02, 0.98), st.floats(0, 0.9))
def test_grids_rise_from_the_start_to_the_horizon_and_their_weights_add_up(steps, grading, jitter, start):
    problem = prepare(HJB(dim=1, horizon=2.0), Discretization(grading), "cpu")
    times = time_grid(problem, steps, *torch.tensor([[start], [jitter]], dtype=torch.float64))
    assert (times[0].item(), times[-1].item()) == pytest.approx((start, 2))
    assert (times.diff(dim=0) > 0).all()
    assert sum(node_weights(times)).sum().item() == pytest.approx(2 - start)


@pytest.mark.parametrize(("euler", "order"), [(True, 1), (False, 2)])
def test_order_of_the_drift(euler, order):
    equation = Formula([1.0], 1.0, drift=lambda t, x: x, diffuse=lambda t, x, dw: 0 * dw, terminal=lambda x: x[:, 0])
    problem = prepare(equation, Discretization(euler=euler), "cpu")
    coarse, fine = (plain_paths(problem, steps, 1, Noise(CPU, 0)).x[-1].item() - torch.e for steps in (32, 64))
    assert coarse / fine == pytest.approx(2**order, rel=0.03)


@pytest.mark.parametrize("equation", [DefaultRisk(dim=6), draw("reverting_control", 0)])
def test_the_actor_is_the_gradient_of_the_critic(equation):
    problem = prepare(equation, Discretization(), "cpu")
    pilot = fly_pilot(problem, None, 10, Noise(CPU, 0))
    agent = build_agent(problem, pilot, 8, True, Noise(CPU, 1))
    for index, weight in enumerate(agent.parameters()):
        weight.data += 0.1 * Noise(CPU, index).normal(*weight.shape)
    t, x = pilot.t[20:24], pilot.x[20:24]
    direction = 1e-7 * Noise(CPU, 2).normal(*x.shape, dtype=x.dtype) * pilot.spread
    difference = (agent(t, x + direction)[0].value - agent(t, x - direction)[0].value) / 2
    torch.testing.assert_close((agent(t, x)[0].gradient * direction).sum(-1), difference, rtol=1e-4, atol=1e-11)


@pytest.mark.parametrize("equation", [DefaultRisk(dim=6), draw("reverting_control", 0)])
def test_the_inner_loops_stay_on_their_device(equation):
    """Meta tensors have no data, so a stray CPU tensor or a read by the host raises. Constants are CPU tensors."""
    host = prepare(equation, Discretization(), "cpu")
    shape = build_agent(host, fly_pilot(host, None, 10, Noise(CPU, 0)), 8, True, Noise(CPU, 1)).shape
    problem, noise = replace(host, device=META, dtype=torch.float32, foreign_constants=True), Noise(META, 0)
    agent = Agent(problem, shape, noise)
    published = [StepwiseNetworks(problem, 3, [0, 1], noise), SharedNetworks(problem, True, noise)]
    runs = [(model, terminal.losses(problem, model, 3, 8, 50, noise), Adam()) for model in published]
    runs.append((agent, returns.losses(agent, returns.Sampling(3, 8, None, 3, True), noise), Soap()))
    for model, losses, optimizer in runs:
        weights = [weight for weight in model.parameters() if weight.numel()]
        gradients = torch.autograd.grad(next(losses), weights, materialize_grads=True)
        update = make_update(weights, optimizer)
        with torch.no_grad():
            for _ in range(4):
                update(list(gradients), 0.01)
        assert {gradient.device for gradient in gradients} == {META}
    outcomes = walk(agent, time_grid(problem, 4), problem.x0.repeat(1, 8, 1), noise, coupled=True)
    assert {outcome.correction.device for outcome in outcomes} == {META}
