"""Scan the user's functions along t at a few fixed states, for the breakpoints and the calendar."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bsde_rl.checks.breakpoints import Array, find_breakpoints
from bsde_rl.checks.scouts import Points
from bsde_rl.checks.watching import TimeWatcher
from bsde_rl.errors import InputError
from bsde_rl.noise import Noise
from bsde_rl.problem.agenda import SAME_TIME
from bsde_rl.problem.calendar import Calendar
from bsde_rl.problem.equation import Equation
from bsde_rl.problem.problem import Problem

SCAN_POINTS = 2**15  # three a day over 30 years
_NUMBERS = 2**19  # in one call, and in a whole scan unless that leaves fewer than two states
_EVEN_SHARE = 0.25  # of the clock runs with time itself, since the drift and the driver act where sigma does not
_EVEN_KNOTS, _KNOTS_A_PIECE = 64, 4
_SMOOTH_DEGREE = 3  # the network's own polynomials hold this much of an integral
_VISIBLE_STAIR = 2e-3  # of the whole integral
_MOST_STAIRS = 3
_FACTOR_CHANNELS = 3  # a function's factors are spread over these, lest a large one drown a small one

_Call = tuple[Callable[..., Tensor], tuple[Tensor, ...]]  # a function, and its arguments after t


def _as_one_number(equation: Equation, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def summed(t: Tensor, *state: Tensor) -> Tensor:
        found = function(equation.own_time(t), *state).reshape(len(t), -1).double()
        return found @ (1 + torch.arange(found.shape[1]).to(found)).sqrt()  # so that no two cancel

    return summed


class _Signal:
    """A few functions of t alone that are rough wherever the user's functions are, at any of these states."""

    def __init__(self, problem: Problem, x: Tensor, spread: Tensor, noise: Noise) -> None:
        equation, payoff = problem.equation, problem.terminal(x).nan_to_num(0.0, 0.0, 0.0)
        dw, size = noise.normal(len(x), problem.noise_dim, dtype=x.dtype), payoff.abs().mean().item() or 1.0
        self.problem, self.states, self.spread = problem, len(x), spread
        self.weights = noise.normal(problem.dim, dtype=x.dtype)
        y = payoff + size * noise.uniform(len(x)) / 10  # so that a rate shows where g is zero
        z = dw * (payoff.std().item() or size) / (problem.noise_dim * problem.horizon) ** 0.5
        functions: dict[str, _Call] = {
            "diffuse": (equation.diffuse, (x, dw)),
            "drift": (equation.drift, (x,)),
            "driver": (equation.driver, (x, y, z)),
        }
        for item in (item for item in problem.agenda.listed if item.dates is None):
            for name, function in item.event.functions.items():
                marks = (noise.normal(len(x), getattr(item.event, "mark_dim", 0), dtype=x.dtype),) * (name == "move")
                functions[f"{item.label}.{name}"] = (_as_one_number(equation, function), (x, *marks))
        start = x.new_zeros(1)
        self.functions = {name: call for name, call in functions.items() if self._run(name, call, start)[1].reads_time}
        # Two mixtures for the driver tell a source from a rate. A variance gets equal weights.
        self.mixtures = {name: noise.normal(len(x), 2, dtype=torch.float64) for name in self.functions}
        if "diffuse" in self.functions:
            self.mixtures["diffuse"][:, 0] = 1

    def _run(self, name: str, call: _Call, times: Tensor) -> tuple[Tensor, TimeWatcher]:
        """At every state, for each of these times."""
        t = times.repeat_interleave(self.states)
        state = [item.expand(len(times), *item.shape).flatten(0, 1).contiguous() for item in call[1]]
        watcher = TimeWatcher(t, *state)

        def watched(*arguments: Tensor) -> Tensor:
            with watcher:
                return call[0](*arguments).clone()  # or a function that returns t itself would go unseen

        return self.problem.run(name, watched, t, *state).double(), watcher

    def channels(self, name: str, times: Tensor) -> Tensor:
        """The first of `diffuse` is a variance."""
        found, watcher = self._run(name, self.functions[name], times)
        rows = (found if found.ndim == 1 else found @ (self.weights / self.spread))[:, None]
        if name == "diffuse":
            rows = torch.cat([(found / self.spread).square().sum(-1, keepdim=True), rows], -1)
        mixed = (rows.nan_to_num(0.0, 0.0, 0.0).unflatten(0, (len(times), -1)) * self.mixtures[name]).sum(1)
        factors = mixed.new_zeros(len(times), _FACTOR_CHANNELS)
        for index, factor in enumerate(item for item in watcher.factors.values() if item.shape[:1] == rows.shape[:1]):
            by_time = factor[:: self.states].reshape(len(times), -1).double().nan_to_num(0.0, 0.0, 0.0)
            unrelated = (index + 1 + torch.arange(by_time.shape[1]).to(by_time)).sqrt()  # so that no two cancel
            factors[:, index % _FACTOR_CHANNELS] += by_time @ unrelated
        return torch.cat([mixed, factors], -1)

    def __call__(self, times: Array) -> Array:
        at_once = max(1, _NUMBERS // (self.states * self.problem.size))
        parts = [
            torch.cat([self.channels(name, t) for name in self.functions], -1)
            for t in torch.from_numpy(times).to(self.problem.device).split(at_once)
        ]
        return torch.cat(parts).cpu().numpy()


def _calendar(signal: _Signal, horizon: float, breakpoints: Array) -> Calendar:
    edges = np.concatenate([[0], breakpoints, [horizon]])
    within = np.linspace(edges[:-1], edges[1:], _KNOTS_A_PIECE, endpoint=False).ravel()
    knots = np.union1d(within, np.linspace(0, horizon, _EVEN_KNOTS))
    rises = signal((knots[1:] + knots[:-1]) / 2) * np.diff(knots)[:, None]
    integrals = np.cumsum(np.vstack([0 * rises[0], rises]), 0) / (abs(rises).sum(0) + np.finfo(float).tiny)
    clock = knots
    if "diffuse" in signal.functions and integrals[-1, 0] > 0:
        clock = _EVEN_SHARE * knots + (1 - _EVEN_SHARE) * horizon * integrals[:, 0]
    smooth = np.vander(clock / horizon, _SMOOTH_DEGREE + 1)
    rough = integrals - smooth @ np.linalg.lstsq(smooth, integrals, rcond=None)[0]
    shapes, sizes, _ = np.linalg.svd(rough, full_matrices=False)
    stairs = shapes[:, sizes > _VISIBLE_STAIR * len(knots) ** 0.5][:, :_MOST_STAIRS]
    tables = [torch.from_numpy(table) for table in (knots, clock, stairs / abs(stairs).max(0))]
    return Calendar(tables[0], tables[1], tables[2], in_dynamics=set(signal.functions) != {"driver"})


def _require_still(problem: Problem, signal: _Signal) -> None:
    times = torch.linspace(0, problem.horizon, _EVEN_KNOTS, dtype=torch.float64, device=problem.device)
    for name in signal.functions:
        found = signal.channels(name, times)[:, :2]
        if not torch.allclose(found, found[0]):
            raise InputError(f"{problem.label(name)} depends on t, but with an infinite horizon nothing may.")


def _clear_of(dates: Array, times: Array, horizon: float) -> Array:
    """A function that changes on a date does so at that date, whatever its rounding."""
    return times[abs(times[:, None] - dates).min(1, initial=np.inf) > SAME_TIME * horizon]


def find_timing(problem: Problem, points: Points, noise: Noise) -> Problem:
    x = points[1].flatten(0, 1)
    x = x[x.isfinite().all(1)]
    if len(x) < 2:  # no path survives, which the method will report
        return problem
    states = max(2, _NUMBERS // (SCAN_POINTS * problem.size))
    spread, chosen = x.std(0), (len(x) * noise.uniform(states)).long()
    signal = _Signal(problem, x[chosen], torch.where(spread > 0, spread, 1.0), noise)
    if problem.stationary:
        _require_still(problem, signal)
    if problem.stationary or not signal.functions:
        return problem
    breakpoints, jumps, complete = find_breakpoints(signal, problem.horizon, SCAN_POINTS)
    dates = np.array(problem.breakpoints)
    bends = _clear_of(dates, np.setdiff1d(breakpoints, jumps), problem.horizon)
    calendar = _calendar(signal, problem.horizon, breakpoints) if len(breakpoints) else None
    return replace(
        problem,
        breakpoints=tuple(np.union1d(dates, _clear_of(dates, breakpoints, problem.horizon)).tolist()),
        bends=tuple(bends.tolist()),
        calendar=calendar,
        irregular=not complete,
    )
