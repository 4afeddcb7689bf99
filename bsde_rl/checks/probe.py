"""Try a user's functions before any training, and say which one is wrong and how to mend it."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from bsde_rl.checks.event_probe import event_calls, probe_boundaries, probe_events
from bsde_rl.checks.tried import Tried, agree, probe_rows
from bsde_rl.noise import Noise
from bsde_rl.paths.domain import room_for
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import draw
from bsde_rl.problem.problem import Problem

_STEPS = 4


def _tried(problem: Problem, noise: Noise, method: str, *columns: int) -> Tried:
    function = partial(problem.run, method, getattr(problem.equation, method))
    return Tried(problem.label(method), function, columns, noise)


def _forward(problem: Problem, noise: Noise) -> Tensor:
    """Check the dynamics before each of a few short steps, and return the points reached."""
    drift, diffuse, exact_step = (
        _tried(problem, noise, name, problem.dim) for name in ("drift", "diffuse", "exact_step")
    )
    rows, grid = probe_rows(problem), make_grid(problem, _STEPS)
    x = problem.x0.expand(rows, -1)
    for start, length in zip(grid.times, grid.dt, strict=False):
        t, dt = start + length * noise.uniform(rows), length / _STEPS
        dw = draw(problem, dt, rows, noise).dw[0]
        velocity, shock = drift.check(t, x), diffuse.check(t, x, dw)
        other = dw.roll(1, 0)
        if not agree(diffuse(t, x, other - 3 * dw), diffuse(t, x, other) - 3 * shock):
            raise diffuse.refuse("is not linear in dw. Return sigma(t, x) times dw; the rest is drift.")
        if problem.steps_exactly:
            moved = exact_step.check(t, x, dt.expand(rows), dw)
        else:  # so short a step that a stiff drift stays stable
            moved = x + velocity * dt**2 / problem.horizon + shock / 2
        x = torch.lerp(x, moved, room_for(problem, t, x, moved - x))
    weights = noise.normal(problem.dim, dtype=problem.dtype)
    diffuse.check_slope("dw", lambda moved: diffuse(t, x, moved) @ weights, dw)
    return x


def _backward(problem: Problem, noise: Noise, t: Tensor, x: Tensor) -> None:
    terminal, driver = _tried(problem, noise, "terminal"), _tried(problem, noise, "driver")
    payoff = problem.terminal(x) if problem.stationary else terminal.check(x)
    if not problem.stationary:
        terminal.check_slope("x", terminal, x)
    y = (payoff + payoff.mean()) / 2
    size = (payoff.std() + 1e-3 * payoff.abs().mean()).item() or 1.0
    if not y.any():
        y = noise.uniform(len(x))
    z = noise.normal(len(x), problem.noise_dim, dtype=y.dtype) * size / (problem.horizon * problem.noise_dim) ** 0.5
    driver.check(t, x, y, z)
    driver.check_slope("y", lambda moved: driver(t, x, moved, z), y)
    driver.check_slope("z", lambda moved: driver(t, x, y, moved), z)


def _holds_foreign_constants(problem: Problem, t: Tensor, x: Tensor) -> bool:
    """Whether any function needs its tensors converted, in either float type."""
    single, x = replace(problem, dtype=torch.float32), x.float()
    z = x.new_ones(len(x), problem.noise_dim)
    single.drift(t, x)
    single.diffuse(t, x, z)
    single.driver(t, x, t, z)
    single.terminal(x)
    if single.steps_exactly:
        single.exact_step(t, x, t, z)
    for _, tried, arguments in event_calls(single, Noise(problem.device, 0), t, x):
        tried(*arguments)
    return problem.constants.needed or single.constants.needed


def probe(problem: Problem) -> Problem:
    """Refuse functions that cannot be used as written."""
    noise = Noise(problem.device, 0)
    probe_boundaries(problem)
    x = _forward(problem, noise)
    t = problem.horizon * noise.uniform(len(x))
    _backward(problem, noise, t, x)
    probe_events(problem, noise, t, x)
    return replace(problem, foreign_constants=_holds_foreign_constants(problem, t, x))
