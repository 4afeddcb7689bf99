"""Find jumps and cusps of the coefficients in x, and square roots at zero. They decide the order of the time step."""

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum

import torch
from torch import Tensor

from bsde_rl.checks.scouts import Points
from bsde_rl.noise import Noise
from bsde_rl.problem.problem import Problem

_PARTS, _ZOOMS = 8, 5
_ROUNDING = 1e-7  # of the function's size
# Of the first anomaly. After four more zooms a kink leaves 8^-4 = 2e-4 of it, a square root 8^-2, and a jump all.
_LEFT_BY_A_CUSP, _LEFT_BY_A_JUMP = 2e-3, 0.4
_NEAR, _NEARER = 1e-2, 1e-4  # of a coordinate's spread, from zero
_ROOT_POWERS = (0.3, 0.9)  # of x in sigma. At 1, as for a lognormal price, zero is never reached.
_MOST_COUPLED_WALLS = 8  # each costs a transpose of sigma at every step


class Shape(IntEnum):
    LIPSCHITZ = 0
    CUSP = 1
    JUMP = 2  # or a rise so steep that no grid will tell it from one


def shape_along(function: Callable[[Tensor], Tensor], like: Tensor) -> Shape:
    """Of a function on many segments, from positions in [0, 1] of shape (groups, segments, parts + 1) to the same.

    Each zoom keeps the part whose rise differs most from the median of all.
    """
    left, anomalies, size = torch.zeros_like(like)[..., None], [], 0.0
    ticks = torch.arange(_PARTS + 1, device=like.device, dtype=like.dtype)
    for zoom in range(1, _ZOOMS + 1):
        values = function(left + ticks / _PARTS**zoom)
        rises = values.diff(dim=-1)
        anomaly, part = (rises - rises.median(-1, keepdim=True).values).abs().nan_to_num(0.0, 0.0).max(-1, keepdim=True)
        left, size = left + part / _PARTS**zoom, size or values.abs().nan_to_num(0.0, 0.0).max().item()
        anomalies.append(anomaly)
        if anomaly.max() <= max(_ROUNDING * size, _LEFT_BY_A_CUSP * anomalies[0].max().item()):
            steep = zoom > 3 and anomalies[2].max() > _LEFT_BY_A_JUMP * anomalies[0].max()
            return Shape.JUMP if steep else Shape.LIPSCHITZ
    lasting = anomalies[-1] > torch.maximum(_LEFT_BY_A_JUMP * anomalies[2], _LEFT_BY_A_CUSP * anomalies[0].max())
    return Shape.JUMP if lasting.any() else Shape.CUSP


def between_rows(points: Tensor, positions: Tensor) -> Tensor:
    """Points on the segments from each row to its neighbour, as further rows."""
    shape = (*positions.shape, *[1] * (points.ndim - 2))
    return torch.lerp(points[:, :, None], points.roll(1, 1)[:, :, None], positions.reshape(shape)).flatten(1, 2)


def _shape_in_x(function: Callable[[Tensor], Tensor], x: Tensor) -> Shape:
    return shape_along(lambda positions: function(between_rows(x, positions)).view_as(positions), x[..., 0])


def _walls(problem: Problem, t: Tensor, x: Tensor, spread: Tensor, dw: Tensor) -> tuple[int, ...]:
    """The coordinates whose noise vanishes like a root at zero, if any of them gets there."""
    near, nearer = (
        problem.diffuse(t, torch.where((x <= 0).flatten(0, 1).any(0), share * spread, x), dw)
        .nan_to_num()
        .norm(dim=(0, 1))
        for share in (_NEAR, _NEARER)
    )
    power = (nearer / near).log() / torch.tensor(_NEARER / _NEAR).log()
    walls = ((power > _ROOT_POWERS[0]) & (power < _ROOT_POWERS[1]) & (problem.x0 >= 0)).nonzero()[:, 0].tolist()
    return tuple(walls) if problem.structure.diagonal or len(walls) <= _MOST_COUPLED_WALLS else ()


def find_roughness(problem: Problem, points: Points, noise: Noise) -> Problem:
    t, x = points
    spread = x.nan_to_num(0.0, 0.0, 0.0).std((0, 1))
    weights = noise.normal(problem.dim, dtype=x.dtype) * torch.where(spread > 0, 1 / spread, 1.0)
    dw, payoff = noise.normal(problem.noise_dim, dtype=x.dtype), problem.terminal(x).nan_to_num(0.0, 0.0, 0.0)
    y, z = payoff.median(), dw * payoff.std() / (problem.noise_dim * problem.horizon) ** 0.5

    def everywhere(vector: Tensor, x: Tensor) -> Tensor:
        return vector.repeat(*x.shape[:2], 1)

    drift = sigma = Shape.LIPSCHITZ
    driver = _shape_in_x(lambda x: problem.driver(t, x, y.repeat(x.shape[:2]), everywhere(z, x)), x)
    if problem.drifts and not problem.steps_exactly:
        drift = _shape_in_x(lambda x: problem.drift(t, x) @ weights, x)
    if not (problem.structure.additive or problem.steps_exactly):
        sigma = _shape_in_x(lambda x: problem.diffuse(t, x, everywhere(dw, x)) @ weights, x)
    walls = _walls(problem, t, x, spread, everywhere(dw, x)) if sigma == Shape.CUSP else ()
    slow = drift == Shape.JUMP or (sigma != Shape.LIPSCHITZ and not walls)
    return replace(problem, walls=walls, slow=slow, irregular=problem.irregular or slow or driver == Shape.JUMP)
