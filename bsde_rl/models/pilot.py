"""A few paths with no network, from which the tuned model takes every scale that it needs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bsde_rl.core.noise import Noise
from bsde_rl.core.paths import Paths, increments, simulate, time_grid
from bsde_rl.core.problem import Problem
from bsde_rl.core.region import Box, starts
from bsde_rl.errors import MOST_STEPS, InputError

_GROUPS = 8
_TIMES_KEPT = 8


@dataclass
class Pilot:
    t: Tensor  # (groups,): a few times from each path
    x: Tensor  # (groups, rows, d)
    value: Tensor  # (groups, rows): the equation solved backwards along each path, with Z = 0
    end: Tensor  # (1, paths, d)
    steps: int  # the number of steps at which the forward scheme is stable
    hidden_payoff: float  # where g was the same on all paths: how much it changes further out

    @property
    def spread(self) -> Tensor:
        """The scale of each coordinate. One that never moves takes its own size."""
        x = self.x.flatten(0, 1)
        spread, size = x.std(0), x.abs().mean(0)
        return torch.where(spread > 1e-12 * size, spread, torch.where(size > 0, size, 1.0))

    @property
    def value_scale(self) -> Tensor:
        size = self.value.abs().mean()
        scale = torch.maximum(self.value.std(1).mean(), 0.2 * self.value.std())
        return torch.where(scale > 1e-12 * size, scale, torch.where(size > 0, size, 1.0))

    @property
    def needs_double(self) -> bool:
        """Whether an offset in x or u is so large beside its variation that float32 would blur the variation."""
        offsets = torch.cat([self.x.mean((0, 1)) / self.spread, (self.value.mean() / self.value_scale)[None]])
        scales = torch.cat([self.spread, self.value_scale[None]])
        return bool(offsets.abs().max() > 2e3 or scales.log10().abs().max() > 8)


def thin_out(by_step: Tensor) -> Tensor:
    """A few evenly spaced steps, with their groups side by side."""
    return by_step[torch.linspace(0, len(by_step) - 1, min(_TIMES_KEPT, len(by_step))).round().long()].flatten(0, 1)


def _paths(problem: Problem, region: Box | None, steps: int, noise: Noise, reach: float = 1.0) -> Paths:
    """Pairs of mirrored paths, so that a symmetric equation gets exactly symmetric scales."""
    pairs = min(32, max(4, 2**21 // (_GROUPS * steps * max(problem.dim, problem.noise_dim))))
    t, x = starts(problem, region, _GROUPS, pairs, noise)
    times = time_grid(problem, steps, t, noise.uniform(_GROUPS) * 0.9 + 0.05)
    dw = increments(problem, times.diff(dim=0), pairs, noise) * reach
    mirrored = x if region is None else (region.lower + region.upper).to(x) - x
    return simulate(problem, times, torch.cat([x, mirrored], 1), torch.cat([dw, -dw], 2))


def _stable_paths(problem: Problem, region: Box | None, steps: int, noise: Noise) -> Paths:
    """Double the steps while the drift changes by more than its own size within one, as a stiff one does."""
    for _ in range(6):
        paths = _paths(problem, region, steps, noise)
        if problem.steps_exactly or 2 * steps > MOST_STEPS:
            break
        t, x, dt = paths.times[:-1].flatten(), paths.x[:-1, :, :4].flatten(0, 1), paths.times.diff(dim=0).flatten()
        drift = problem.grouped("drift", t, x)
        change = problem.grouped("drift", t, x + drift * problem.column(dt)) - drift
        unit = paths.x.flatten(0, 2).std(0).clamp(min=1e-300)
        if (change / unit).norm() <= 0.5 * (drift / unit).norm() and paths.x.isfinite().all():
            break
        steps *= 2
    return paths


def _backward_values(problem: Problem, paths: Paths, payoff: Tensor) -> Tensor:
    values, z = [payoff], torch.zeros_like(paths.dw[0])
    for n in reversed(range(len(paths.dw))):
        driver, rate, _ = problem.linearise(paths.times[n], paths.x[n], values[-1], z)
        dt = (paths.times[n + 1] - paths.times[n])[:, None]
        moved = values[-1] + driver * dt / (1 - (rate * dt).clamp(max=0))  # implicit where that is stable
        values.append(torch.where(moved.isfinite(), moved, values[-1]))
    return torch.stack(values[::-1])


def fly_pilot(problem: Problem, region: Box | None, steps: int, noise: Noise) -> Pilot:
    paths = _stable_paths(problem, region, steps, noise)
    steps, name = len(paths.dw), type(problem.equation).__name__
    if not paths.x.isfinite().all():
        raise InputError(
            f"{name}.drift or {name}.diffuse sends paths to NaN or infinity, even on {steps} steps. A step can "
            "cross zero, so clamp the argument of each sqrt and log, as in x.clamp(min=0).sqrt()."
        )
    payoff = problem.grouped("terminal", paths.x[-1])
    if not payoff.isfinite().all():
        raise InputError(
            f"{name}.terminal returned NaN or infinity at a point that paths reach. Clamp the argument of each "
            "sqrt, log and division."
        )
    hidden = 0.0
    if payoff.min() == payoff.max():
        far = torch.cat([_paths(problem, region, steps, noise, reach).x[-1] for reach in (2.0, 4.0)])
        hidden = (problem.grouped("terminal", far) - payoff[0, 0]).nan_to_num(0.0, 0.0, 0.0).abs().max().item()
    t, x, value = (thin_out(item) for item in (paths.times, paths.x, _backward_values(problem, paths, payoff)))
    return Pilot(t, x, value, paths.x[-1].flatten(0, 1)[None], steps, hidden)
