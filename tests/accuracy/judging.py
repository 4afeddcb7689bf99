"""What the accuracy tests demand of a solution."""

from benchmarks.headline import TARGETS
from bsde_rl.analysis.z_error import z_error
from bsde_rl.noise import Noise
from bsde_rl.paths.rollout import paths_from_x0

_UNCERTAINTY = {"pricing_option": 0.003, "default_risk": 0.001}  # of the references


def assert_solved(solution, truth, uncertainty=0.0, tolerance=1e-3):
    assert solution.value is not None, solution.message
    miss = abs(solution.value - truth) - uncertainty
    assert miss <= 2 * solution.error, f"{solution.value} ± {solution.error} misses {truth}"
    assert miss <= tolerance * abs(truth) or not truth, f"{solution.value} misses {truth}"
    assert solution.status == "ok", solution.message


def assert_actor_learned(solution, tolerance):
    """Sampling alone can find the value of a linear equation, so look at Z as well."""
    if (error := z_error(solution)) is not None:
        assert error < tolerance, f"the actor is off by {error}"
        return
    paths = paths_from_x0(solution.problem, 20, 2000, Noise(solution.problem.device, 0))
    z = solution.trained.read(paths.grid.times[:-1, 0], paths.x[:-1, 0]).z
    payoff = solution.problem.terminal(paths.x[-1])[0]
    assert (payoff - (z * paths.dw[:, 0]).sum((0, 2))).std() <= 0.7 * payoff.std() or not payoff.std(), (
        "the actor is idle"
    )


def assert_benchmark(name, solution):
    # The targets are root mean squares, so one run may be off by two of them.
    tolerance = min(1e-3, 2 * TARGETS[name][0])
    assert_solved(solution, solution.problem.equation.reference(), _UNCERTAINTY.get(name, 0.0), tolerance)
    assert_actor_learned(solution, 0.03)
