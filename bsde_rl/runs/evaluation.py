"""Stream a table of points through a solution."""

from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import polars as pl  # it writes floats about twenty times faster than pandas
import torch

from bsde_rl.files.points import read_points
from bsde_rl.solution import Solution


@dataclass
class Counts:
    rows: int = 0
    uncovered: int = 0
    unrefined: int = 0


def write_values(solution: Solution, points: Path, output: BinaryIO, refine: bool, tolerance: float | None) -> Counts:
    problem, surface, counts = solution.problem, solution.trained, Counts()
    tickers = getattr(problem.equation, "tickers", None)
    names = [f"gradient_{name}" for name in tickers or range(1, problem.dim + 1)]
    for t, x in read_points(points, problem.dim, problem.horizon, tickers):
        u, gradient, covered = surface.evaluate(t[0] if (t == t[0]).all() else t, torch.from_numpy(x))
        frame = pl.DataFrame({"t": t, "u": u.numpy(), "covered": covered.numpy()})
        if refine:
            estimates = [surface.refine(point, float(time), tolerance) for time, point in zip(t, x, strict=True)]
            frame = frame.with_columns(
                pl.Series(name, [getattr(estimate, name) for estimate in estimates])
                for name in ("value", "error", "status")
            )
            counts.unrefined += sum(estimate.status != "ok" for estimate in estimates)
        frame.hstack(pl.from_numpy(gradient.numpy(), names, orient="row")).write_csv(
            output, include_header=not counts.rows
        )
        counts.rows += len(frame)
        counts.uncovered += int((~covered).sum())
    return counts
