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
LEFT_AT_THE_END, _OF_THE_TOLERANCE = 1e-4, 0.1  # the paths' mean weight
_LATE_SHARE = 2e-3  # of the mean life: the weight that is left, times the time so far
_BEGUN = 0.8  # the weight from which on a leg is only a small part of the time so far
_LEGS_A_LIFE = 8
_CLEAR_DECAY = 0.5  # the weight below which its rate of decay is believed


def _never(problem: Problem, finding: str) -> InputError:
    return InputError(
        f"{problem.name} is stationary, but {finding}. It needs an Absorb that paths reach in a finite mean time, or "
        "a discount such as -rate * y in the driver. Otherwise give a finite horizon."
    )


def _leg(problem: Problem, x: Tensor, noise: Noise) -> tuple[Tensor, Tensor]:
    grid, z = make_grid(problem, _STEPS), x.new_zeros(*x.shape[:2], problem.noise_dim)
    weight = torch.ones_like(x[..., 0])
    for step in rollout(problem, grid, x, stream(problem, grid, x.shape[1], noise), idle):
        growth = problem.linearise(step.t, step.x, z[..., 0], z).growth
        weight = weight * (growth * step.dt).exp() * (1.0 if step.flow is None else step.flow.survival)
    return step.end, weight.nan_to_num(0.0, math.inf)


def span_for(problem: Problem, tolerance: float) -> Problem:
    """Longer, if what is left at the end would matter at this tolerance."""
    stretch = math.log(_OF_THE_TOLERANCE * tolerance) / math.log(LEFT_AT_THE_END)
    return replace(problem, span=stretch * problem.span) if problem.stationary and stretch > 1 else problem


def _resampled(x: Tensor, weight: Tensor, noise: Noise) -> Tensor:
    """As many paths again, of equal weight, so that a tail of any rarity can be followed."""
    places = (torch.arange(x.shape[1], device=x.device) + noise.uniform()) / x.shape[1]
    return x[:, torch.bucketize(places, (weight[0].cumsum(0) / weight.sum())[:-1], right=True)]


def find_span(problem: Problem, noise: Noise) -> Problem:
    """From a start near a barrier most paths end at once, and the few that do not carry the value."""
    problem = replace(problem, discretization=replace(problem.discretization, grading=UNIFORM.grading))
    x = problem.x0.repeat(1, min(_PATHS, max(32, _NUMBERS // problem.size)), 1)
    leg, time, left, mean_life, moment = _FIRST_LEG, 0.0, 1.0, 0.0, 0.0
    for _ in range(_MOST_LEGS):
        x, weight = _leg(replace(problem, span=leg), x, noise)
        mean_life, moment = mean_life + left * leg, moment + left * leg * (time + leg / 2)
        time, left = time + leg, left * weight.mean().item()
        if left <= LEFT_AT_THE_END and left * time <= _LATE_SHARE * mean_life:
            return replace(problem, span=time, life=moment / mean_life)
        if time > _LONGEST_LIFE and left < _CLEAR_DECAY:
            raise _never(problem, "its paths end too slowly, with no finite mean time")
        if time > _LONGEST_LIFE or not (math.isfinite(left) and x.isfinite().all()):
            break
        x, t = _resampled(x, weight, noise), x.new_zeros(1)
        longer = _GROWTH * leg if left > _BEGUN else max(leg, time / _LEGS_A_LIFE)
        if problem.steps_exactly or not is_stiff(problem, t, x, t + longer / _STEPS, x[0].std(0)):
            leg = longer
    if not left < _CLEAR_DECAY:
        raise _never(problem, f"its paths do not end: at t = {time:.3g}, {min(left, 1):.0%} of their weight is left")
    life = time / -math.log(left)  # a stiff drift kept the legs short
    return replace(problem, span=life * -math.log(LEFT_AT_THE_END), life=life)
