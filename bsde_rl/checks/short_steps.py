"""Tools to take an equation's terms from differences over a short dt, with no Hessian."""

import torch
from torch import Tensor

from bsde_rl.noise import Noise
from bsde_rl.problem.problem import Problem

CHANCE = 6  # standard errors, where there are fewer sign vectors than noises
_NUMBERS = 2**15  # in the tests of one point, unless that leaves fewer than the fewest sign vectors
_FEWEST_SIGNS = 16
_SAME = 0.1


def sign_vectors(problem: Problem, noise: Noise) -> Tensor:
    """Rows of a Hadamard matrix. With as many as there are noises, they have a Gaussian's second moments exactly."""
    most = max(_FEWEST_SIGNS, _NUMBERS // problem.size)
    block = signs = problem.x0.new_tensor([[1, 1], [1, -1]])
    while len(signs) < min(problem.noise_dim, most):
        signs = torch.kron(block, signs)
    columns = torch.arange(problem.noise_dim, device=problem.device) % len(signs)
    return signs[:, columns] * noise.normal(problem.noise_dim).sign()


def persists(long: Tensor, short: Tensor, allowed: Tensor) -> Tensor:
    """A fault is the same over a longer and a shorter dt. A term of higher order, a kink or rounding is not."""
    return (short.abs() > allowed) & ((long - short).abs() < _SAME * short.abs())
