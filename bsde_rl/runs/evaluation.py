"""Stream a table of points through a solution."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import polars as pl
import torch

from bsde_rl.files.points import Layout, Points
from bsde_rl.problem.points import coordinate_names
from bsde_rl.solution import Solution


@dataclass
class Counts:
    rows: int = 0
    uncovered: int = 0
    unrefined: int = 0


def write_values(
    solution: Solution,
    path: Path,
    output: BinaryIO,
    refine: bool,
    tolerance: float | None,
    layout: Layout | None = None,
    tell: Callable[[str], None] = lambda note: None,
) -> Counts:
    """Write a row of CSV for each point. `tell` first receives each note on how the file was read."""
    problem, surface, counts = solution.problem, solution.trained, Counts()
    tickers = coordinate_names(problem)
    names = [f"gradient_{name}" for name in tickers or range(1, problem.dim + 1)]
    points = Points(path, problem.dim, problem.equation.horizon, tickers, layout)
    for note in points.notes:
        tell(note)
    for t, x in points:
        u, gradient, covered = surface.evaluate(t[0] if (t == t[0]).all() else t, torch.from_numpy(x))
        frame = pl.DataFrame({"t": t, "u": u.numpy(), "covered": covered.numpy()})
        if problem.agenda.exercises:
            frame = frame.with_columns(stops=surface.stops(t, torch.from_numpy(x))[0].numpy())
        if refine:
            estimates = [surface.refine(point, float(time), tolerance) for time, point in zip(t, x, strict=True)]
            frame = frame.with_columns(
                pl.Series(name, [getattr(estimate, name) for estimate in estimates])
                for name in ("value", "error", "status")
            )
            counts.unrefined += sum(estimate.status != "ok" for estimate in estimates)
        frame = frame.hstack(pl.from_numpy(gradient.numpy(), names, orient="row"))
        text = io.BytesIO()  # given the file itself, polars reports a closed pipe or a full disk with no error number
        frame.write_csv(text, include_header=not counts.rows)
        output.write(text.getbuffer())
        output.flush()
        counts.rows += len(frame)
        counts.uncovered += int((~covered).sum())
    return counts
