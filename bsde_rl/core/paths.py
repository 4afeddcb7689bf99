"""Time grids and the simulation of whole paths."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from bsde_rl.core.noise import Noise
from bsde_rl.core.problem import Problem

Policy = Callable[[Tensor, Tensor, Tensor], Tensor]  # (t, x, dt) to the tilt of the noise


def time_grid(problem: Problem, steps: int, start: Tensor | None = None, jitter: Tensor | None = None) -> Tensor:
    """Times of shape (steps + 1, groups) from each start to T.

    A jitter in (0, 1) shifts the inner times of each group, so that training visits every time.
    """
    index = torch.arange(steps + 1, dtype=torch.float64, device=problem.device)[:, None]
    fraction = index / steps if jitter is None or steps == 1 else ((index - jitter) / (steps - 1)).clamp(0, 1)
    elapsed = 1 - (1 - fraction) ** problem.discretization.grading
    return problem.horizon * elapsed if start is None else start + (problem.horizon - start) * elapsed


def halve_steps(times: Tensor) -> Tensor:
    midpoints = (times[1:] + times[:-1]) / 2
    return torch.cat([torch.stack([times[:-1], midpoints], 1).flatten(0, 1), times[-1:]])


def increments(problem: Problem, dt: Tensor, rows: int, noise: Noise) -> Tensor:
    """Brownian increments of shape (*dt.shape, rows, noise_dim)."""
    return noise.normal(*dt.shape, rows, problem.noise_dim, dtype=problem.dtype).mul_(problem.column(dt.sqrt()))


def node_weights(times: Tensor) -> tuple[Tensor, Tensor]:
    """The weight of each step's starting time in the integral over that step, and in that over the one before.

    This is the trapezoid rule, but for the last step, which uses its start alone: Z may be infinite at T,
    and one step of first order keeps the whole of second order.
    """
    dt = times.diff(dim=0)
    return torch.cat([dt[:-1] / 2, dt[-1:]]), torch.cat([torch.zeros_like(dt[:1]), dt[:-1] / 2])


@dataclass
class Paths:
    times: Tensor  # (steps + 1, groups)
    x: Tensor  # (steps + 1, groups, rows, d)
    dw: Tensor  # (steps, groups, rows, noise_dim)
    tilt: Tensor | None  # like dw: the drift that the policy added to the noise

    def select(self, groups: slice) -> "Paths":
        tilt = None if self.tilt is None else self.tilt[:, groups]
        return Paths(self.times[:, groups], self.x[:, groups], self.dw[:, groups], tilt)


@torch.no_grad()
def simulate(problem: Problem, times: Tensor, start: Tensor, dw: Tensor, policy: Policy | None = None) -> Paths:
    x = dw.new_empty(len(times), *dw.shape[1:3], problem.dim)
    x[0] = start
    tilts = None if policy is None else torch.empty_like(dw)
    for n, (t, dt) in enumerate(zip(times, times.diff(dim=0), strict=False)):
        tilt = None
        if policy is not None and tilts is not None:
            tilts[n] = tilt = policy(t, x[n], dt)
        x[n + 1] = problem.step(t, x[n], dt, dw[n], tilt)
    return Paths(times, x, dw, tilts)


def plain_paths(problem: Problem, steps: int, rows: int, noise: Noise, groups: int = 1) -> Paths:
    """Paths from (0, x0) on the regular grid, with no policy."""
    times = time_grid(problem, steps).expand(-1, groups)
    return simulate(problem, times, problem.x0, increments(problem, times.diff(dim=0), rows, noise))


def rows_in_cache(problem: Problem) -> int:
    """How many paths to step at once: on a CPU, enough to hide Python's overhead and few enough to stay in cache."""
    numbers = 2**24 if problem.device.type == "cuda" else 2**19
    return max(32, numbers // (max(problem.dim, problem.noise_dim) + 64))
