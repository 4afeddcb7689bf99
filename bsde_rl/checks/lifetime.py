"""For how long the paths of a stationary problem must be followed: until barriers and discounting leave little."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from bsde_rl.errors import InputError
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import stream
from bsde_rl.paths.rollout import idle, rollout
from bsde_rl.paths.schemes import is_stiff
from bsde_rl.problem.problem import Problem
from bsde_rl.settings import UNIFORM

_PATHS, _NUMBERS = 256, 2**16
_STEPS, _GROWTH = 4, 2.0  # in one leg, and of each leg's length over the one before
_FIRST_LEG, _LONGEST_LIFE = 1e-7, 1e9
_MOST_LEGS = 600
_HALF, _LATE, _MEASURED = 0.5, 0.2, 0.03  # mean weights: the last two give the rate at which it decays
LEFT_AT_THE_END, _OF_THE_TOLERANCE = 1e-4, 0.1
_MOST_HALF_LIVES = 2000  # in a span. Beyond it the tail is a power of time, as on a half-line.
_LEGS_A_LIFE = 8  # once paths begin to end, a leg is at most this share of the time so far


def _never(problem: Problem, finding: str) -> InputError:
    return InputError(
        f"{problem.name} is stationary, but {finding}. It needs an Absorb that paths reach in a finite mean time, or "
        "a discount such as -rate * y in the driver. Otherwise give a finite horizon."
    )


def _leg(problem: Problem, x: Tensor, weight: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
    grid, z = make_grid(problem, _STEPS), x.new_zeros(*x.shape[:2], problem.noise_dim)
    for step in rollout(problem, grid, x, stream(problem, grid, x.shape[1], noise), idle):
        growth = problem.linearise(step.t, step.x, z[..., 0], z).growth
        weight = weight * (growth * step.dt).exp() * (1.0 if step.flow is None else step.flow.survival)
    return step.end, weight.nan_to_num(0.0, math.inf)


def span_for(problem: Problem, tolerance: float) -> Problem:
    """Longer, if what is left at the end would matter at this tolerance."""
    stretch = math.log(_OF_THE_TOLERANCE * tolerance) / math.log(LEFT_AT_THE_END)
    return replace(problem, span=stretch * problem.span) if problem.stationary and stretch > 1 else problem


def find_span(problem: Problem, noise: Noise) -> Problem:
    problem = replace(problem, discretization=replace(problem.discretization, grading=UNIFORM.grading))
    x = problem.x0.repeat(1, min(_PATHS, max(32, _NUMBERS // problem.size)), 1)
    weight, leg, time, passed = torch.ones_like(x[..., 0]), _FIRST_LEG, 0.0, {}
    for _ in range(_MOST_LEGS):
        x, weight = _leg(replace(problem, span=leg), x, weight, noise)
        time, left = time + leg, weight.mean().item()
        passed = {level: time for level in (_HALF, _LATE, _MEASURED) if left <= level} | passed
        if _MEASURED in passed or time > _LONGEST_LIFE or not (math.isfinite(left) and x.isfinite().all()):
            break
        longer = _GROWTH * leg if left > 1 - _LATE else max(leg, time / _LEGS_A_LIFE)
        t = x.new_zeros(1)
        if problem.steps_exactly or not is_stiff(problem, t, x, t + longer / _STEPS, x[0].std(0)):
            leg = longer
    if _MEASURED not in passed:
        if not left < _HALF:
            raise _never(
                problem, f"its paths do not end: at t = {time:.3g}, {min(left, 1):.0%} of their weight is left"
            )
        decay = time / -math.log(left)  # a stiff drift kept the legs short
        return replace(problem, span=decay * -math.log(LEFT_AT_THE_END), half_life=passed[_HALF])
    decay = max(passed[_MEASURED] - passed[_LATE], leg) / math.log(_LATE / _MEASURED)
    span = time + decay * math.log(_MEASURED / LEFT_AT_THE_END)
    if span > _MOST_HALF_LIVES / _LEGS_A_LIFE * passed[_LATE]:
        raise _never(problem, "its paths end too slowly: some go on for ever longer")
    return replace(problem, span=span, half_life=passed[_HALF])
