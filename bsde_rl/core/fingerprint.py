"""Recognise an equation by what it computes, so that a saved network is never paired with another."""

from dataclasses import replace

import torch
from torch import Tensor

from bsde_rl.core.problem import Problem

_PARTS = ("x0 or horizon", "drift", "diffuse", "driver", "terminal")


def _scatter(rows: int, columns: int, offset: int) -> Tensor:
    """Points in (-1, 1) from integer arithmetic, which unlike a random generator is the same everywhere."""
    index = torch.arange(offset, offset + rows * columns).view(rows, columns)
    return ((index * index % 65_521 * 40_503 + index * 7_919) % 65_537).double() / 32_768 - 1


@torch.no_grad()
def fingerprint(problem: Problem, centre: Tensor, spread: Tensor, value: Tensor, scale: Tensor) -> dict[str, Tensor]:
    """The equation's functions at fixed points around these scales of x and u."""
    problem = replace(problem, dtype=torch.float64)
    rows = min(512, max(8, 2**16 // max(problem.dim, problem.noise_dim)))
    t, size, y, shift = _scatter(4, rows, 1000).to(problem.device)
    t = (t + 1) / 2.01 * problem.horizon
    x = centre + spread * (3 * size[:, None] * _scatter(rows, problem.dim, 5000).to(t) + shift[:, None] ** 3)
    z, weights = _scatter(rows, problem.noise_dim, 7000).to(t), _scatter(1, problem.dim, 9000).to(t)[0]
    answers = (
        torch.cat([problem.x0, t.new_tensor([problem.horizon])]),
        problem.call("drift", t, x).double() @ weights,
        problem.call("diffuse", t, x, z).double() @ weights,
        problem.call("driver", t, x, value + 3 * scale * y, z * scale / problem.noise_dim**0.5),
        problem.call("terminal", x),
    )
    return {name: part.double().nan_to_num(0.0, 0.0, 0.0).cpu() for name, part in zip(_PARTS, answers, strict=True)}


def first_difference(saved: dict[str, Tensor], found: dict[str, Tensor]) -> str | None:
    for name in _PARTS:
        variation = saved[name].std()
        if ((saved[name] - found[name]).abs() > 1e-6 * variation + 3e-7 * saved[name].abs()).any():
            return name
    return None
