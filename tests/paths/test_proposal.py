import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.formula import Formula
from bsde_rl import Discretization
from bsde_rl.checks.prepare import prepare
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import draw_jitter, make_grid
from bsde_rl.paths.proposal import Mixture, along_rays, strata
from bsde_rl.paths.rays import find_rays

CPU = torch.device("cpu")
SIGMA = torch.tensor([[1.0, 0.0], [0.8, 0.6]], dtype=torch.float64)


@pytest.fixture(scope="module")
def fading():
    """Correlated noise that fades with time, so that the fastest way out is neither an axis nor steady."""
    equation = Formula(
        [0.0, 0.0], 1.0, diffuse=lambda t, x, dw: (2 - t)[:, None] * dw @ SIGMA.T, terminal=lambda x: x[:, 1]
    )
    problem = prepare(equation, Discretization(1.5))
    return problem, find_rays(problem, 0.0, problem.x0, 40, False, Noise(CPU, 0))


def end(problem, grid, increments):
    return sum(
        problem.diffuse(t + dt / 2, step.dw, step.dw)
        for t, dt, step in zip(grid.times, grid.dt, increments, strict=False)
    )


def test_the_first_ray_moves_the_payoff_by_its_reach(fading):
    problem, rays = fading
    grid, reach = make_grid(problem, 40), torch.tensor([[-5.0, 0.0, 5.0]])
    moved = end(problem, grid, along_rays(problem, grid, rays, torch.zeros(1, 3).long(), reach, Noise(CPU, 1)))
    assert (moved[0, :, 1].abs() / (7 / 3) ** 0.5).tolist() == pytest.approx([5, 0, 5], abs=0.03)


@pytest.mark.parametrize("jittered", [False, True])
def test_a_mixture_with_its_weights_is_brownian_at_every_time(fading, jittered):
    (problem, rays), noise = fading, Noise(CPU, 2)
    mixture = Mixture(rays, torch.tensor([0, 0, 2]), *torch.tensor([[0, 4, -3], [0.5, 0.3, 0.2]], dtype=torch.float64))
    grid = make_grid(problem, 4, 0.0, draw_jitter(2, noise) if jittered else torch.tensor([0.5, 0.5]).double())
    position = log_weight = 0
    for t, step in zip(
        grid.times[1:], mixture.stream(problem, grid, strata(800, 256, noise).view(2, -1), noise), strict=True
    ):
        position, log_weight = position + step.dw, log_weight + step.log_likelihood
        weight = log_weight.exp()[..., None]
        assert weight.max() <= 2
        torch.testing.assert_close(weight.mean(1), torch.ones(2, 1).double(), atol=0.01, rtol=0)
        torch.testing.assert_close((weight * position).mean(1), torch.zeros(2, 2).double(), atol=0.015, rtol=0)
        torch.testing.assert_close((weight * position.square()).mean(1), t[:, None].expand(2, 2), atol=0, rtol=0.03)


@given(st.integers(1, 9), st.integers(2, 300), st.integers(0, 99))
def test_each_block_fills_its_strata(blocks, size, seed):
    uniform = strata(blocks, size, Noise(CPU, seed)).sort(1).values
    assert ((uniform >= 0) & (uniform < 1)).all()
    assert uniform.diff(dim=1).max() < 2 / size
