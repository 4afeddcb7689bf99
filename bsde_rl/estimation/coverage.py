"""Where training went, so that a query elsewhere can be flagged."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bsde_rl.core.noise import Noise
from bsde_rl.core.paths import Policy, increments, time_grid
from bsde_rl.core.problem import Problem
from bsde_rl.core.region import Box, starts

_MOST_TIMES = 32


@dataclass
class Coverage:
    """For each span of time, the range of every coordinate and of the distance from the paths' centre.

    The distance matters in high dimension, where paths fill only a thin shell of their bounding box.
    """

    times: Tensor  # (spans,): the end of each span; the first span is t = 0 alone
    centre: Tensor  # (spans, d)
    lower: Tensor  # (spans, d + 1), the distance last
    upper: Tensor
    unit: Tensor  # (d,)

    def contains(self, t: Tensor, x: Tensor) -> Tensor:
        span = torch.bucketize(t, self.times).clamp(max=len(self.times) - 1)
        marks = _with_distance(x, self.centre[span], self.unit)
        return ((marks >= self.lower[span]) & (marks <= self.upper[span])).all(-1)


def _with_distance(x: Tensor, centre: Tensor, unit: Tensor) -> Tensor:
    return torch.cat([x, ((x - centre) / unit).square().mean(-1, keepdim=True).sqrt()], -1)


def survey_coverage(
    problem: Problem, region: Box | None, steps: int, unit: Tensor, noise: Noise, policy: Policy | None
) -> Coverage:
    rows = min(1024, max(64, 2**15 // problem.dim)) // 4 * 4
    times, x = time_grid(problem, steps), starts(problem, region, 1, rows, noise)[1]
    margin = 0.1 + 0.06 * math.log(problem.dim)
    unit, spans = unit.double(), []

    def close_span(end: Tensor, points: Tensor, margin: float) -> None:
        points = points[points.isfinite().all(1)].double()
        centre = points.mean(0)
        lower, upper = _with_distance(points, centre, unit).aminmax(dim=0)
        slack = margin * (upper - lower) + 1e-6 * upper.abs()
        slack[-1] += 1e-6 * (centre / unit).abs().max()
        spans.append((end[0], centre, lower - slack, upper + slack))

    close_span(times[0], x[0] if region is None else problem.x0[None], 0.0)
    opening, stride = x, math.ceil(steps / _MOST_TIMES)
    for n, dt in enumerate(times.diff(dim=0)):
        tilt = None if policy is None else policy(times[n], x, dt)
        x = problem.step(times[n], x, dt, increments(problem, dt, rows, noise), tilt)
        if (n + 1) % stride == 0 or n + 1 == steps:
            close_span(times[n + 1], torch.cat([opening[0], x[0]]), margin)
            opening = x
    ends, centres, lowers, uppers = (torch.stack(column) for column in zip(*spans, strict=True))
    return Coverage(ends, centres, lowers, uppers, unit)
