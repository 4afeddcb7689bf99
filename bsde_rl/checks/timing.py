"""Scan the user's functions along t at a few fixed states, for the breakpoints and the calendar."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bsde_rl.checks.breakpoints import Array, find_breakpoints
from bsde_rl.checks.scouts import Points
from bsde_rl.noise import Noise
from bsde_rl.problem.calendar import Calendar
from bsde_rl.problem.problem import Problem

SCAN_POINTS = 2**15  # three a day over 30 years
_NUMBERS = 2**19  # in one call, and in a whole scan unless that leaves fewer than two states
_EVEN_SHARE = 0.25  # of the clock runs with time itself, since the drift and the driver act where sigma does not
_EVEN_KNOTS, _KNOTS_A_PIECE = 64, 4
_SMOOTH_DEGREE = 3  # the network's own polynomials hold this much of an integral
_VISIBLE_STAIR = 2e-3  # of the whole integral
_MOST_STAIRS = 3

Reader = Callable[[Tensor, Tensor], Tensor]  # from t and the index of a state, to a few numbers for each row


class _Watcher(TorchFunctionMode):
    def __init__(self, watched: Tensor) -> None:
        super().__init__()
        self.watched, self.used = watched, False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        given = [*args, *(kwargs or {}).values()]
        self.used |= any(
            self.watched is part for item in given for part in (item if isinstance(item, list | tuple) else [item])
        )
        return func(*args, **kwargs or {})


def _reads_time(problem: Problem, name: str, function: Callable[..., Tensor], *others: Tensor) -> bool:
    t = others[0].new_zeros(len(others[0]))
    with _Watcher(t) as watcher:
        problem.run(name, function, t, *others)
    return watcher.used


def _readers(problem: Problem, x: Tensor, spread: Tensor, noise: Noise) -> dict[str, Reader]:
    """Of those functions that take any notice of t. The first number of `diffuse` is a variance."""
    equation, payoff = problem.equation, problem.terminal(x).nan_to_num(0.0, 0.0, 0.0)
    dw, weights = noise.normal(len(x), problem.noise_dim, dtype=x.dtype), noise.normal(problem.dim, dtype=x.dtype)
    size = payoff.abs().mean().item() or 1.0
    y = payoff + size * noise.uniform(len(x)) / 10  # so that a rate shows where g is zero
    z = dw * (payoff.std().item() or size) / (problem.noise_dim * problem.horizon) ** 0.5

    def diffuse(t: Tensor, state: Tensor) -> Tensor:
        shock = problem.diffuse(t, x[state], dw[state]) / spread
        return torch.stack([shock.square().sum(-1), shock @ weights], -1)

    readers: dict[str, Reader] = {}
    if _reads_time(problem, "diffuse", equation.diffuse, x, dw):
        readers["diffuse"] = diffuse
    if _reads_time(problem, "drift", equation.drift, x):
        readers["drift"] = lambda t, state: (problem.drift(t, x[state]) @ (weights / spread))[:, None]
    if _reads_time(problem, "driver", equation.driver, x, y, z):
        readers["driver"] = lambda t, state: problem.driver(t, x[state], y[state], z[state])[:, None]
    return readers


class _Signal:
    """A few functions of t alone that are rough wherever the readers are, at any of the states."""

    def __init__(self, problem: Problem, readers: dict[str, Reader], states: int, noise: Noise) -> None:
        self.problem, self.readers, self.states = problem, readers, states
        # Two mixtures for the driver tell a source from a rate. A variance gets equal weights.
        self.mixtures = {name: noise.normal(states, 2, dtype=torch.float64) for name in readers}
        if "diffuse" in readers:
            self.mixtures["diffuse"][:, 0] = 1

    def __call__(self, times: Array) -> Array:
        parts, device = [], self.problem.device
        for t in torch.from_numpy(times).to(device).split(max(1, _NUMBERS // (self.states * self.problem.size))):
            state = torch.arange(self.states, device=device).repeat(len(t))
            found = {name: read(t.repeat_interleave(self.states), state) for name, read in self.readers.items()}
            mixed = (
                rows.nan_to_num(0.0, 0.0, 0.0).unflatten(0, (len(t), -1)) * self.mixtures[name]
                for name, rows in found.items()
            )
            parts.append(torch.cat([rows.sum(1) for rows in mixed], -1))
        return torch.cat(parts).cpu().numpy()


def _calendar(signal: _Signal, horizon: float, breakpoints: Array) -> Calendar:
    edges = np.concatenate([[0], breakpoints, [horizon]])
    within = np.linspace(edges[:-1], edges[1:], _KNOTS_A_PIECE, endpoint=False).ravel()
    knots = np.union1d(within, np.linspace(0, horizon, _EVEN_KNOTS))
    rises = signal((knots[1:] + knots[:-1]) / 2) * np.diff(knots)[:, None]
    integrals = np.cumsum(np.vstack([0 * rises[0], rises]), 0) / (abs(rises).sum(0) + np.finfo(float).tiny)
    clock = knots
    if "diffuse" in signal.readers and integrals[-1, 0] > 0:
        clock = _EVEN_SHARE * knots + (1 - _EVEN_SHARE) * horizon * integrals[:, 0]
    smooth = np.vander(clock / horizon, _SMOOTH_DEGREE + 1)
    rough = integrals - smooth @ np.linalg.lstsq(smooth, integrals, rcond=None)[0]
    shapes, sizes, _ = np.linalg.svd(rough, full_matrices=False)
    stairs = shapes[:, sizes > _VISIBLE_STAIR * len(knots) ** 0.5][:, :_MOST_STAIRS]
    tables = [torch.from_numpy(table) for table in (knots, clock, stairs / abs(stairs).max(0))]
    return Calendar(tables[0], tables[1], tables[2], in_dynamics=set(signal.readers) != {"driver"})


def find_timing(problem: Problem, points: Points, noise: Noise) -> Problem:
    x = points[1].flatten(0, 1)
    x = x[x.isfinite().all(1)]
    if len(x) < 2:  # no path survives, which the method will report
        return problem
    states = max(2, _NUMBERS // (SCAN_POINTS * problem.size))
    spread, chosen = x.std(0), (len(x) * noise.uniform(states)).long()
    readers = _readers(problem, x[chosen], torch.where(spread > 0, spread, 1.0), noise)
    if not readers:
        return problem
    signal = _Signal(problem, readers, states, noise)
    breakpoints, jumps, complete = find_breakpoints(signal, problem.horizon, SCAN_POINTS)
    bends = np.setdiff1d(breakpoints, jumps)
    calendar = _calendar(signal, problem.horizon, breakpoints) if len(breakpoints) else None
    return replace(
        problem,
        breakpoints=tuple(breakpoints.tolist()),
        bends=tuple(bends.tolist()),
        calendar=calendar,
        irregular=not complete,
    )
