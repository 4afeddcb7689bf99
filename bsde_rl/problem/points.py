"""The times and points at which a user asks about a solution."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bsde_rl.errors import InputError
from bsde_rl.problem.agenda import SAME_TIME
from bsde_rl.problem.arrays import as_float64
from bsde_rl.problem.problem import Problem

_ROUNDING = 1e-6  # a horizon given in float32 is still the horizon


def coordinate_names(problem: Problem) -> Sequence[str] | None:
    return getattr(problem.equation, "coordinates", None) or getattr(problem.equation, "tickers", None)


def _in_order(problem: Problem, x: Any) -> Any:
    """A DataFrame's columns, or a Series' entries, by their names where those tell the coordinates apart."""
    if not hasattr(x, "iloc"):
        return x
    names, tickers = [str(label) for label in x.axes[-1]], list(coordinate_names(problem) or ())
    numbered = [[f"x{index + first}" for index in range(problem.dim)] for first in (0, 1)]
    folded = [re.sub(r"^x[_ ]", "x", name.casefold()) for name in names]
    for wanted in ([ticker.casefold() for ticker in tickers], *numbered):
        if sorted(folded) == sorted(wanted):
            return x.to_numpy()[..., [folded.index(name) for name in wanted]]
    if names != [str(index) for index in range(len(names))] and (tickers or {"t", "time"} & set(folded)):
        raise InputError(
            f"x has the labels {', '.join(names[:5])}, which are not the equation's coordinates. Select the right "
            "ones, or pass x.to_numpy() to take them in order."
        )
    return x


def read_times(problem: Problem, t: Any) -> Tensor:
    """The solver's times, in float64 on its device."""
    times = as_float64("t", t).reshape(-1).to(problem.device)
    if problem.stationary:
        return torch.zeros_like(times)
    if not ((times >= 0) & (times <= problem.horizon * (1 + _ROUNDING))).all():
        raise InputError(f"t must lie between 0 and the horizon, {problem.horizon:g}.")
    times = problem.equation.own_time(times.clamp(max=problem.horizon))
    if not problem.agenda.dates:
        return times
    dates = times.new_tensor(problem.agenda.dates)
    nearest = dates[torch.bucketize(times, (dates[1:] + dates[:-1]) / 2)]
    return torch.where((times - nearest).abs() <= SAME_TIME * problem.horizon, nearest, times)


def read_batch(problem: Problem, t: Any, x: Any) -> tuple[Tensor, Tensor]:
    """t as (1,) or (batch,), and x as (batch, d). A tensor x, which may be large, is not copied."""
    times, points = (
        read_times(problem, t),
        x.detach() if isinstance(x, Tensor) else as_float64("x", _in_order(problem, x)),
    )
    if points.ndim != 2 or points.shape[1] != problem.dim or len(times) not in (1, len(points)):
        raise InputError(
            f"x must have shape (batch, {problem.dim}) and t must be a number or have shape (batch,); "
            f"x has shape {tuple(points.shape)} and t has {len(times)} entries."
        )
    if not points.isfinite().all():
        raise InputError("x holds NaN or infinity.")
    return times, points


def read_point(problem: Problem, t: Any, x: Any) -> tuple[float, Tensor]:
    """One time and one point of shape (d,), in float64. With no time, that of the reported value."""
    point = as_float64("x", _in_order(problem, x))
    if point.shape != (problem.dim,):
        raise InputError(f"x must be one point of shape ({problem.dim},), not {tuple(point.shape)}.")
    times = read_batch(problem, 0.0 if t is None else t, point[None])[0]
    return 0.0 if t is None else times.item(), point.to(problem.device, torch.float64)
