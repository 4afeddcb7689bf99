import pytest
import torch

from benchmarks.families import draw
from benchmarks.formula import Formula
from benchmarks.rough_cases import quadratic
from bsde_rl import Discretization
from bsde_rl.checks.prepare import prepare
from bsde_rl.methods.actor_critic.building import build_critic
from bsde_rl.methods.actor_critic.lines import payoff_is_nearly_a_sum, solve_lines, solve_tridiagonal
from bsde_rl.methods.actor_critic.newton import walk
from bsde_rl.methods.actor_critic.pilot import fly_pilot
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import stream

CPU = torch.device("cpu")
STRIKES, VOLATILITIES = torch.tensor([[-0.4, 0.0, 0.3, 0.5, 0.1], [0.6, -1.0, 1.4, 0.8, 1.2]], dtype=torch.float64)


def kinks_solution(t, x):
    """By Cole and Hopf."""
    level, spread = x - STRIKES, VOLATILITIES.abs() * (1 - t[..., None]).sqrt()
    gain = (spread**2 / 2 - level).exp() * torch.special.ndtr(level / spread - spread)
    return -(torch.special.ndtr(-level / spread) + gain).log().sum(-1)


def kinks(diffuse=lambda t, x, dw: VOLATILITIES * dw):
    return Formula([0.0] * 5, 1.0, diffuse=diffuse, driver=quadratic, terminal=lambda x: (x - STRIKES).relu().sum(1))


def untrained(equation):
    problem = prepare(equation, Discretization(1.5))
    pilot = fly_pilot(problem, None, 20, Noise(CPU, 0))
    table = solve_lines(build_critic(problem, pilot, 8, False, Noise(CPU, 1)), pilot, 20, Noise(CPU, 2))
    return table and build_critic(problem, pilot, 8, False, Noise(CPU, 1), table), pilot


@pytest.mark.parametrize("size", [2, 7, 128])
def test_cyclic_reduction(size):
    below, above, right = Noise(CPU, 0).uniform(3, size)
    below[0] = above[-1] = 0
    matrix = 3 * torch.eye(size) + below[1:].diag(-1) + above[:-1].diag(1)
    torch.testing.assert_close(matrix @ solve_tridiagonal(below, torch.full_like(below, 3), above, right), right)


def test_the_table_holds_the_gradient_of_a_sum():
    critic, pilot = untrained(kinks())
    t, x = pilot.t[pilot.t < 0.95], pilot.x[pilot.t < 0.95].requires_grad_()
    (exact,) = torch.autograd.grad(kinks_solution(t[:, None], x).sum(), x)
    assert (critic(t, x.detach()).gradient - exact).square().mean().sqrt() < 3e-3


@pytest.mark.parametrize(
    "diffuse",
    [
        lambda t, x, dw: VOLATILITIES * dw,
        lambda t, x, dw: VOLATILITIES * (1 + 0.3 * x.sin()) * dw,
        lambda t, x, dw: (dw + 0.1 * dw.roll(1, 1)) * (STRIKES != 0),
    ],
    ids=["constant", "local", "dense with a still coordinate"],
)
def test_the_tables_variates_have_mean_zero_and_leave_little_noise(diffuse):
    critic = untrained(kinks(diffuse))[0]
    grid = make_grid(critic.problem, 16)
    noise = stream(critic.problem, grid, 4000, Noise(CPU, 3))
    outcome = walk(critic, grid, critic.problem.x0.repeat(1, 4000, 1), noise)[0]
    assert outcome.variates.mean().abs() < 3 * outcome.variates.std() / 4000**0.5
    assert outcome.correction.std() < 0.05 * outcome.variates.std()


def test_there_is_no_table_where_the_equation_is_not_finite():
    wall = Formula([0.0] * 2, 1.0, terminal=lambda x: x.sum(1), driver=lambda t, x, y, z: (4 - x[:, 0].abs()).sqrt())
    assert untrained(wall)[0] is None


@pytest.mark.parametrize(("equation", "expected"), [(kinks(), True), (draw("entropic_kink", 0), False)])
def test_a_ridge_is_not_taken_for_a_sum(equation, expected):
    problem = prepare(equation, Discretization())
    assert payoff_is_nearly_a_sum(problem, fly_pilot(problem, None, 10, Noise(CPU, 0))) == expected
