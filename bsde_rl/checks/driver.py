"""How the driver depends on y and z, near the values that a critic gives them."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from bsde_rl.checks.roughness import Shape, between_rows, shape_along
from bsde_rl.checks.scouts import PLAIN, WIDE, scout, together
from bsde_rl.errors import InputError
from bsde_rl.noise import Noise
from bsde_rl.problem.problem import Problem
from bsde_rl.problem.region import Box

_DECADES = 2.0  # the standard deviation of the logarithm of a trial's size: some lie a thousand times further out
_ROUNDING = 1e-9
_MOST_ROWS = 64  # of a group, in the search for jumps


class DriverKind(NamedTuple):
    linear: bool  # in y and z, so that one Newton step is exact from any critic
    jumps: bool  # in y or z, which no slope shows
    has_source: bool  # it depends on x
    curvature: float  # in z, typically: lam for the driver -lam |z|^2 / 2


def _is_linear(problem: Problem, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> bool:
    try:
        source, growth, tilt = problem.linearise(t, x, torch.zeros_like(y), torch.zeros_like(z))
        terms = torch.stack([source, growth * y, (tilt * z).sum(-1), -problem.driver(t, x, y, z)])
    except InputError:
        return False
    return bool((terms.sum(0).abs() <= _ROUNDING * terms.abs().sum(0))[x.isfinite().all(-1)].all())


def driver_kind(
    problem: Problem, start: Tensor, read: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]], variation: float
) -> DriverKind:
    """`read` gives y and z at grouped points. They are scattered, since it may be far from right."""
    precise, noise, here = problem.precise(), Noise(problem.device, 3), Box(start, start)
    t, x = together(scout(precise, here, noise, PLAIN, WIDE), steps=4 + 2 * len(problem.breakpoints))
    y, z = (item.double().nan_to_num(0.0, 0.0, 0.0) for item in read(t, x.to(problem.dtype)))
    y_noise = variation * noise.normal(*y.shape, dtype=y.dtype)
    z_noise = variation * noise.normal(*z.shape, dtype=z.dtype) / (problem.horizon * problem.noise_dim) ** 0.5
    size = (_DECADES * noise.normal(*y.shape, dtype=y.dtype)).exp()
    linear = _is_linear(precise, t, x, (y + y_noise) * size, (z + z_noise) * size[..., None])
    x, y, z = (item[:, :_MOST_ROWS] for item in (x, y + y_noise / 2, z + z_noise / 2))
    driver = precise.driver(t, x, y, z)
    has_source = bool(((driver - precise.driver(t, x.roll(1, 1), y, z)).abs() > 0).any())

    def between(positions: Tensor) -> Tensor:
        points = x.repeat_interleave(positions.shape[-1], 1)
        return precise.driver(t, points, between_rows(y, positions), between_rows(z, positions)).view_as(positions)

    if linear:
        return DriverKind(True, False, has_source, 0.0)
    turn = precise.linearise(t, x, y, z).tilt - precise.linearise(t, x, y, torch.zeros_like(z)).tilt
    curvature = -((turn * z).sum(-1) / z.square().sum(-1)).nan_to_num(0.0, 0.0, 0.0).median().item()
    return DriverKind(False, shape_along(between, y) == Shape.JUMP, has_source, curvature)
