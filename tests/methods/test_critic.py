from dataclasses import replace

import pytest
import torch

from benchmarks.families import draw
from benchmarks.formula import Formula
from bsde_rl import Adam, Discretization, Soap
from bsde_rl.checks.prepare import prepare
from bsde_rl.equations import HJB, DefaultRisk, LinearQuadratic
from bsde_rl.methods.actor_critic.building import build_critic
from bsde_rl.methods.actor_critic.feature_critic import FeatureCritic
from bsde_rl.methods.actor_critic.lines import solve_lines
from bsde_rl.methods.actor_critic.loss import Batches, return_losses, returns_less_critic
from bsde_rl.methods.actor_critic.newton import walk
from bsde_rl.methods.actor_critic.own_critic import FunctionCritic
from bsde_rl.methods.actor_critic.pilot import fly_pilot
from bsde_rl.methods.actor_critic.policies import Greedy
from bsde_rl.methods.actor_critic.remainder import remainder_sample
from bsde_rl.methods.actor_critic.sampler import NewtonSampler
from bsde_rl.methods.actor_critic.time_basis import TimeBasis
from bsde_rl.methods.published.loss import terminal_losses
from bsde_rl.methods.published.networks import SharedNetworks, StepwiseNetworks
from bsde_rl.methods.training.optimizers import make_update
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import Increment, stream
from bsde_rl.paths.rollout import simulate

CPU, META = torch.device("cpu"), torch.device("meta")
EVERY_FEATURE = [DefaultRisk(dim=6), draw("reverting_control", 0)]


def shaken(problem):
    """A critic whose every weight has a say, and its pilot."""
    pilot = fly_pilot(problem, None, 10, Noise(CPU, 0))
    guide = build_critic(problem, pilot, 8, True, Noise(CPU, 1))
    critic = build_critic(problem, pilot, 8, True, Noise(CPU, 1), solve_lines(guide, pilot, 10, Noise(CPU, 2)))
    assert "sums" in critic.shape.features
    for index, weight in enumerate(critic.parameters()):
        weight.data += 0.1 * Noise(CPU, index).normal(*weight.shape)
    return critic, pilot


@pytest.mark.parametrize("equation", EVERY_FEATURE)
def test_the_actor_is_the_gradient_of_the_critic(equation):
    critic, pilot = shaken(prepare(equation, Discretization()))
    t, x = pilot.t[20:24], pilot.x[20:24]
    direction = 1e-7 * Noise(CPU, 2).normal(*x.shape, dtype=x.dtype) * pilot.spread
    difference = (critic(t, x + direction).value - critic(t, x - direction).value) / 2
    torch.testing.assert_close((critic(t, x).gradient * direction).sum(-1), difference, rtol=1e-4, atol=1e-11)


@pytest.mark.parametrize("breakpoints", [(), (0.3, 0.31)])
def test_the_training_residual_is_the_walkers(breakpoints):
    problem = replace(prepare(HJB(dim=3), Discretization(1.5)), breakpoints=breakpoints)
    critic, grid, x = shaken(problem)[0], make_grid(problem, 6), problem.x0.repeat(1, 9, 1)
    dw = torch.stack([increment.dw for increment in stream(problem, grid, 9, Noise(CPU, 5))])
    paths = simulate(problem, grid, x, Increment(dw), Greedy(problem, critic))
    (outcome,) = walk(critic, grid, x, stream(problem, grid, 9, Noise(CPU, 5)))
    assert outcome.correction.std() > 0.01
    torch.testing.assert_close(returns_less_critic(critic, paths)[0], outcome.correction)


def remainder_of(equation, u):
    problem = prepare(equation, Discretization())
    critic = FunctionCritic(problem, fly_pilot(problem, None, 10, Noise(CPU, 0)), u, Noise(CPU, 1))
    samples = [
        remainder_sample(NewtonSampler(critic, 0.0, problem.x0, 4, None, False), 24, Noise(CPU, 2, index))[0]
        for index in range(12)
    ]
    return torch.cat(samples).mean().item()


@pytest.mark.parametrize("dim", [1, 3, 10])
def test_the_remainder_of_a_known_error_in_z(dim):
    """V = u + (T - t) S(x) / 5 has the error e = sigma' grad (u - V), and the driver's part is -|e|^2 / 2."""
    equation = Formula([1.0] * dim, 1.0, driver=lambda t, x, y, z: -z.square().sum(1) / 2, terminal=lambda x: x.sum(1))
    found = remainder_of(equation, lambda t, x: x.sum(1) * (1 + (1 - t) / 5) - dim * (1 - t) / 2)
    assert found == pytest.approx(-dim / 25 / 3 / 2, rel=0.15)


def test_the_remainder_of_the_exact_solution_vanishes():
    equation = LinearQuadratic(dim=2)
    assert abs(remainder_of(equation, equation.exact)) < 2e-3


def test_control_variates_have_mean_zero_and_remove_most_noise(control_solution):
    critic = control_solution.trained.critic
    problem, grid = critic.problem, make_grid(critic.problem, 10)
    outcome = walk(critic, grid, problem.x0.repeat(1, 30_000, 1), stream(problem, grid, 30_000, Noise(CPU, 0)))[0]
    assert outcome.variates.mean().abs() < 3 * outcome.variates.std() / 30_000**0.5
    assert outcome.correction.std() < 0.1 * (outcome.correction + outcome.variates).std()


@pytest.mark.parametrize("equation", EVERY_FEATURE)
def test_the_inner_loops_stay_on_their_device(equation):
    """Meta tensors have no data, so a stray CPU tensor or a read by the host raises. Constants are CPU tensors."""
    host = prepare(equation, Discretization())
    problem, noise = replace(host, device=META, dtype=torch.float32, foreign_constants=True), Noise(META, 0)
    critic = FeatureCritic(problem, shaken(host)[0].shape, TimeBasis(problem.horizon, None), noise)
    published = [StepwiseNetworks(problem, make_grid(problem, 3), [0, 1], noise), SharedNetworks(problem, True, noise)]
    runs = [(model, terminal_losses(problem, model, 3, 8, 50, noise), Adam()) for model in published]
    runs.append((critic, return_losses(critic, Batches(3, 8, None, 3, True), noise), Soap()))
    for model, losses, optimizer in runs:
        weights = [weight for weight in model.parameters() if weight.numel()]
        gradients = torch.autograd.grad(next(losses), weights, materialize_grads=True)
        update = make_update(weights, optimizer)
        with torch.no_grad():
            for _ in range(4):
                update(list(gradients), 0.01)
        assert {gradient.device for gradient in gradients} == {META}
    outcomes = walk(
        critic, grid := make_grid(problem, 4), problem.x0.repeat(1, 8, 1), stream(problem, grid, 8, noise), True
    )
    assert {outcome.correction.device for outcome in outcomes} == {META}
