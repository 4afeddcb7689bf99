"""The few directions that hold most of many vectors."""

import torch
from torch import Tensor

from bsde_rl.noise import Noise

_ITERATIONS = 3
_SHIFT = 1e-6  # keeps the rank full


def main_directions(vectors: Tensor, count: int, noise: Noise) -> tuple[Tensor, Tensor]:
    """Orthonormal rows, by subspace iteration, and the share of the sum of squares along each."""
    vectors = vectors / vectors.norm().clamp(min=1e-300)
    directions = noise.normal(vectors.shape[1], count, dtype=vectors.dtype)
    for _ in range(_ITERATIONS):
        directions = torch.linalg.qr(vectors.T @ (vectors @ directions) + _SHIFT * directions).Q
    shares, rotation = torch.linalg.eigh((vectors @ directions).T @ (vectors @ directions))
    return (directions @ rotation).T, shares
