"""Find which shortcuts sigma allows. Each is tested wherever paths go, since it may hold near x0 alone."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from bsde_rl.checks.scouts import Points, scout_rows
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import stream
from bsde_rl.paths.rollout import Decision, Policy, rollout
from bsde_rl.problem.problem import Problem, Structure

_ROUNDING = 64  # units in the last place
_MOST_CORRELATED = 4096  # prices whose variances are read from the whole of sigma


def _same(first: Tensor, second: Tensor) -> bool:
    """Entry by entry, so that no large one hides a small one. What is not finite says nothing."""
    rounding = _ROUNDING * torch.finfo(first.dtype).eps
    return not ((first - second).abs() > rounding * first.abs() + torch.finfo(first.dtype).tiny).any()


def _narrow(problem: Problem, structure: Structure, t: Tensor, x: Tensor, noise: Noise) -> Structure:
    """Those of these shortcuts that hold at these points."""
    dw = noise.normal(*x.shape[:2], problem.noise_dim, dtype=x.dtype)
    shock, one, elsewhere = problem.diffuse(t, x, dw), torch.ones_like(dw), x.roll(1, 1)
    additive = structure.additive and _same(shock, problem.diffuse(t, elsewhere, dw))
    diagonal = structure.diagonal and _same(shock, (sigma := problem.diffuse(t, x, one)) * dw)
    separable = problem.noise_dim == 1 or (structure.separable and diagonal)
    if separable and problem.noise_dim > 1 and not additive:
        kept = noise.uniform(*x.shape, dtype=x.dtype) < 0.5
        separable = _same(sigma * kept, problem.diffuse(t, torch.where(kept, x, elsewhere), one) * kept)
    proportional = structure.proportional and (separable or structure.steady)
    if proportional:
        proportional = _same(shock / x, problem.diffuse(t, elsewhere, dw) / elsewhere) and _same(
            problem.drift(t, x) / x, problem.drift(t, elsewhere) / elsewhere
        )
    steady = structure.steady and proportional and _same(shock, problem.diffuse(torch.zeros_like(t), x, dw))
    return Structure(diagonal, additive, separable, proportional and (separable or steady), steady)


def _verified(problem: Problem, structure: Structure, points: Iterable[Points], noise: Noise) -> Problem:
    for t, x in points:
        if not (structure.diagonal or structure.additive or structure.proportional):
            break
        structure = _narrow(problem, structure, t, x, noise)
    return problem if structure == problem.structure else replace(problem, structure=structure)


def find_structure(problem: Problem, points: Iterable[Points], noise: Noise) -> Problem:
    steady = problem.calendar is None and not problem.irregular and problem.size <= _MOST_CORRELATED
    hoped = Structure(problem.dim == problem.noise_dim, True, True, bool((problem.x0 > 0).all()), steady)
    return _verified(problem, hoped, points, noise)


def confirm_structure(problem: Problem, t: float, x: Tensor, steps: int, policy: Policy[Decision]) -> Problem:
    """Give up the shortcuts that fail on this policy's paths from this point, where no scout may have been."""
    noise, rows, grid = Noise(problem.device, 1), scout_rows(problem), make_grid(problem, steps, t)
    walked = rollout(problem, grid, x.repeat(1, rows, 1), stream(problem, grid, rows, noise), policy)
    return _verified(problem, problem.structure, ((step.t + step.dt / 2, step.x) for step in walked), noise)
