"""The method's entry: pilot, sample until the tolerance is met or the budget ends, and judge the result."""

import math
from dataclasses import replace
from itertools import pairwise

import torch

from bsde_rl.errors import InputError, OutOfTime
from bsde_rl.history import History
from bsde_rl.margins import UNSETTLED
from bsde_rl.methods.picard.functions import Functions, Meter
from bsde_rl.methods.picard.pilot import run_pilot
from bsde_rl.methods.picard.planner import improve
from bsde_rl.methods.picard.series import Series
from bsde_rl.noise import Noise
from bsde_rl.problem.problem import Problem
from bsde_rl.sampling.estimate import TIME_RAN_OUT, Estimate, Tolerance, failure

# A long Euler step can leave a function's domain or be unstable. Dropping such paths would bias the mean, so the run
# starts again with at least these steps on the coarsest grid.
_LEAST_STEPS = (1, 8, 64, 512)
_FIRST_INTERVAL_WORK = 10.0  # a level of the first interval may take this much, however small the budget
_SHORTEST_PIECE = 0.05  # of the horizon: the first repeats meet a piece this long often enough
_REMEDIES = {
    "sampling": "Sampling noise dominates: raise model.budget or the tolerance.",
    "discretisation": "The bound on Euler's bias dominates: raise model.budget or the tolerance.",
    "iteration": "The Picard levels left out dominate: raise model.budget tenfold, or shorten the horizon.",
    "rounding": "Rounding dominates: raise the tolerance.",
}


def _require_smooth_in_time(problem: Problem) -> None:
    """Random times serve a driver that jumps, unless briefly. Euler's grids step over jumps of the dynamics."""
    edges = [0.0, *problem.breakpoints, problem.horizon]
    shortest = min(end - start for start, end in pairwise(edges))
    if shortest < _SHORTEST_PIECE * problem.horizon or (problem.calendar is not None and problem.calendar.in_dynamics):
        raise InputError(
            f"Multilevel Picard cannot follow the jump or bump in time at t = {edges[1]:.4g}. Use the tuned model."
        )


def _judge(series: Series, tolerance: Tolerance) -> Estimate:
    value, sources = series.value.mean, series.sources
    remedy = _REMEDIES[max(sources, key=sources.__getitem__)]
    estimate = tolerance.judge(value, sources, series.pilot.payoff_size, remedy)
    biases = sources["iteration"] + sources["discretisation"]
    if estimate.status != "ok" and biases > UNSETTLED * max(abs(value), series.pilot.payoff_size):
        if series.first_term_bias > biases / 2:
            return failure(f"Euler's grids did not settle. {_REMEDIES['discretisation'][:-1]}")
        raise InputError(
            "Multilevel Picard cannot solve this equation: its levels did not settle within the budget. The driver's "
            "Lipschitz constant is too large for the horizon, so that it amplifies the noise of the iterates, or the "
            "solution blows up before t = 0. Shorten the horizon, or use the tuned model."
        )
    return estimate


class _Progress:
    """The value and error after the last whole round. Its iteration is 0, since nothing is trained."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.value = self.error = self.payoff_size = math.nan
        self.sources: dict[str, float] = {}

    def note(self, series: Series) -> None:
        self.sources, self.payoff_size = series.sources, series.pilot.payoff_size
        self.value, self.error = series.value.mean, sum(self.sources.values())
        if not math.isfinite(self.value + self.error):
            raise FloatingPointError

    def report(self) -> None:
        self.history.estimating(0, self.value, self.error)


@torch.no_grad()
def estimate_by_picard(
    problem: Problem, tolerance: Tolerance, budget: float, noise: Noise, history: History
) -> Estimate:
    """u(0, x0) with its 95% interval. It raises InputError if the equation is beyond the method's reach."""
    _require_smooth_in_time(problem)
    progress = _Progress(history)
    meter = Meter(progress.report)
    functions = Functions(replace(problem, dtype=torch.float64), meter)
    for least_steps in _LEAST_STEPS:
        try:
            pilot = run_pilot(functions, tolerance.relative, least_steps, noise.branch(least_steps, 0))
            series = Series(pilot, max(budget, _FIRST_INTERVAL_WORK), noise.branch(least_steps, 1))
            progress.note(series)
            while improve(series, max(tolerance.relative, tolerance.absolute / (series.scale or 1.0)), budget):
                progress.note(series)
        except OutOfTime:
            if not progress.error < UNSETTLED * max(abs(progress.value), progress.payoff_size):
                raise
            return tolerance.judge(progress.value, progress.sources, progress.payoff_size, TIME_RAN_OUT)
        except (FloatingPointError, OverflowError):
            if meter.work >= budget:
                break
        else:
            progress.report()
            return _judge(series, tolerance)
    return failure(
        "Euler's paths or the Picard iterates met NaN or infinity. The solution may blow up before t = 0, or a "
        "function may be undefined for some x, y or z: shorten the horizon, or clamp inside the function"
    )
