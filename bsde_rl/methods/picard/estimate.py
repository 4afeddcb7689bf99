"""The method's entry: pilot, sample until the tolerance is met or the budget ends, and judge the result."""

import math
from dataclasses import replace

import torch

from bsde_rl.core.noise import Noise
from bsde_rl.core.problem import Problem
from bsde_rl.errors import InputError
from bsde_rl.estimation.estimator import Estimate
from bsde_rl.history import History
from bsde_rl.methods.picard.functions import Functions, Meter
from bsde_rl.methods.picard.pilot import run_pilot
from bsde_rl.methods.picard.planner import improve
from bsde_rl.methods.picard.series import Series

# A long Euler step can leave a function's domain or be unstable. Dropping such paths would bias the mean, so the run
# starts again with at least these steps on the coarsest grid.
_LEAST_STEPS = (1, 8, 64, 512)
_FIRST_INTERVAL_WORK = 10.0  # a level of the first interval may take this much, however small the budget
_UNSETTLED = 0.25  # of the value: bounds on the biases that are larger rest on series that may not converge
_REMEDIES = {
    "sampling": "Sampling noise dominates: raise model.budget or the tolerance.",
    "discretisation": "The bound on Euler's bias dominates: raise model.budget or the tolerance.",
    "iteration": "The Picard levels left out dominate: raise model.budget tenfold, or shorten the horizon.",
    "rounding": "Rounding dominates: raise the tolerance.",
}


def _failure(cause: str) -> Estimate:
    return Estimate(None, None, "failed", f"No value: {cause}.", {})


def _judge(series: Series, tolerance: float) -> Estimate:
    value, sources, target = series.value.mean, series.sources, tolerance * series.scale
    error = sum(sources.values())
    if error <= target:
        return Estimate(value, error, "ok", "The tolerance was met.", sources)
    remedy = _REMEDIES[max(sources, key=sources.__getitem__)]
    biases = sources["iteration"] + sources["discretisation"]
    if biases > _UNSETTLED * max(abs(value), series.pilot.payoff_size):
        if series.first_term_bias > biases / 2:
            return _failure(f"Euler's grids did not settle. {_REMEDIES['discretisation'][:-1]}")
        raise InputError(
            "Multilevel Picard cannot solve this equation: its levels did not settle within the budget. The driver's "
            "Lipschitz constant is too large for the horizon, so that it amplifies the noise of the iterates, or the "
            "solution blows up before t = 0. Shorten the horizon, or use the tuned model."
        )
    message = f"The error is {error:.2g}, but the tolerance asks for {target:.2g}. {remedy}"
    return Estimate(value, error, "inaccurate", message, sources)


class _Progress:
    """The value and error after the last whole round. Its iteration is 0, since nothing is trained."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.value = self.error = math.nan

    def note(self, series: Series) -> None:
        self.value, self.error = series.value.mean, sum(series.sources.values())
        if not math.isfinite(self.value + self.error):
            raise FloatingPointError

    def report(self) -> None:
        self.history.estimating(0, self.value, self.error)


@torch.no_grad()
def estimate_by_picard(problem: Problem, tolerance: float, budget: float, noise: Noise, history: History) -> Estimate:
    """u(0, x0) with its 95% interval. It raises InputError if the equation is beyond the method's reach."""
    progress = _Progress(history)
    meter = Meter(progress.report)
    functions = Functions(replace(problem, dtype=torch.float64), meter)
    for least_steps in _LEAST_STEPS:
        try:
            pilot = run_pilot(functions, tolerance, least_steps, noise.branch(least_steps, 0))
            series = Series(pilot, max(budget, _FIRST_INTERVAL_WORK), noise.branch(least_steps, 1))
            progress.note(series)
            while improve(series, tolerance, budget):
                progress.note(series)
        except (FloatingPointError, OverflowError):
            if meter.work >= budget:
                break
        else:
            progress.report()
            return _judge(series, tolerance)
    return _failure(
        "Euler's paths or the Picard iterates met NaN or infinity. The solution may blow up before t = 0, or a "
        "function may be undefined for some x, y or z: shorten the horizon, or clamp inside the function"
    )
