"""An exact step must be a step of this very drift and sigma, or every grid would agree on a wrong value.

Over a short dt, from dw = +-sqrt(dt) s for vectors s of signs, the odd part of the move must be sigma dw, and the
mean of its even part must be drift dt. What is only of higher order in dt shows between grids, and is measured there.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from bsde_rl.checks.scouts import Points
from bsde_rl.checks.short_steps import CHANCE, persists, sign_vectors
from bsde_rl.errors import InputError
from bsde_rl.noise import Noise
from bsde_rl.problem.problem import Problem

_STEPS = (1e-6, 1e-8)  # of the horizon
_HARMLESS = 1e-5  # of the move over the horizon: above the rounding of constants that were computed in float32
_ROUNDING = 16  # units in the last place of x


def _fault_at(problem: Problem, t: Tensor, x: Tensor, signs: Tensor) -> str | None:
    x, signs = x.repeat(1, len(signs), 1), signs.expand(len(t), -1, -1)
    drift, shock = problem.drift(t, x), problem.diffuse(t, x, signs)
    odd, even = [], []
    for share in _STEPS:
        dt = share * problem.horizon
        up, down = (problem.exact_step(t, x, torch.full_like(t, dt), side * dt**0.5 * signs) for side in (1, -1))
        odd.append((up - down) / (2 * dt**0.5) - shock)
        even.append(((up - x) + (down - x)) / (2 * dt) - drift)
    size = shock.square().mean(1, keepdim=True).sqrt() / problem.horizon**0.5 + drift.abs()
    allowed = _HARMLESS * size + _ROUNDING * torch.finfo(x.dtype).eps * x.abs() / dt
    if persists(odd[0], odd[1], allowed * problem.horizon**0.5).any():
        return "it does not move x by diffuse(t, x, dw)"
    if signs.shape[1] < problem.noise_dim:
        allowed = allowed + CHANCE * even[1].std(1, keepdim=True) / signs.shape[1] ** 0.5
    if persists(even[0].mean(1), even[1].mean(1), allowed[:, 0]).any():
        return "its mean move is not drift(t, x) dt. A lognormal step needs Itô's term, -volatility² dt / 2"
    return None


def check_exact_step(problem: Problem, points: Iterable[Points], noise: Noise) -> None:
    signs = sign_vectors(problem, noise)
    for t, x in points:
        if fault := _fault_at(problem, t, x[:, :1], signs):
            raise InputError(
                f"{problem.name}.exact_step disagrees with drift and diffuse: over a short step, {fault}. "
                "Mend it, or remove it: it is optional."
            )
