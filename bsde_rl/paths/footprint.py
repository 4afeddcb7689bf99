"""Where training went, so that a query elsewhere can be flagged."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bsde_rl.noise import Noise
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import stream
from bsde_rl.paths.rollout import Decision, Policy, rollout
from bsde_rl.paths.starts import starts
from bsde_rl.problem.problem import Problem
from bsde_rl.problem.region import Box

_MOST_SPANS = 32
_ROUNDING = 1e-6  # a point given in float32 is still inside
# Of the range that the paths met. It grows with ln d, as the most extreme of d coordinates does.
_MARGIN, _MARGIN_GROWTH = 0.1, 0.06


@dataclass
class Footprint:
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


def survey_footprint(
    problem: Problem, region: Box | None, steps: int, unit: Tensor, noise: Noise, policy: Policy[Decision]
) -> Footprint:
    rows = min(1024, max(64, 2**15 // problem.dim)) // 4 * 4
    grid, opening = make_grid(problem, steps), starts(problem, region, 1, rows, noise)[1]
    margin = _MARGIN + _MARGIN_GROWTH * math.log(problem.dim)
    unit, spans = unit.double(), []

    def close_span(end: Tensor, points: Tensor, margin: float) -> None:
        points = points[points.isfinite().all(1)].double()
        centre = points.mean(0)
        lower, upper = _with_distance(points, centre, unit).aminmax(dim=0)
        slack = margin * (upper - lower) + _ROUNDING * upper.abs()
        slack[-1] += _ROUNDING * (centre / unit).abs().max()
        spans.append((end[0], centre, lower - slack, upper + slack))

    close_span(grid.times[0], opening[0] if region is None else problem.x0[None], 0.0)
    stride = math.ceil(grid.steps / _MOST_SPANS)
    for step in rollout(problem, grid, opening, stream(problem, grid, rows, noise), policy):
        done = step.index + 1
        if done % stride == 0 or done == grid.steps:
            close_span(grid.times[done], torch.cat([opening[0], step.end[0]]), margin)
            opening = step.end
    ends, centres, lowers, uppers = (torch.stack(column) for column in zip(*spans, strict=True))
    return Footprint(ends, centres, lowers, uppers, unit)
