"""How far the actor is from the true Z, for equations that know their solution."""

import torch

from bsde_rl.analysis.references import exact_solution
from bsde_rl.history import finite
from bsde_rl.isolation import isolated
from bsde_rl.noise import Noise
from bsde_rl.paths.rollout import paths_from_x0
from bsde_rl.problem.problem import slopes
from bsde_rl.solution import Solution

_STREAM = 2**63 + 1  # beyond every seed


@isolated()
def z_error(solution: Solution) -> float | None:
    """The relative L2 error of Z over time along fresh paths. None where Z is unknown or zero.

    The paths are uncontrolled, unless training had to follow the policy alone.
    """
    problem, precise, function = solution.problem, solution.problem.precise(), solution.function
    if function is None or (exact := exact_solution(precise)) is None:
        return None
    rows = min(256, max(8, 2**20 // (solution.steps * problem.dim)))
    paths = paths_from_x0(problem, solution.steps, rows, Noise(problem.device, _STREAM), 1, function.trained_under())
    t, x, dt = paths.grid.times[:-1, 0], paths.x[:-1, 0], paths.grid.dt[..., None]
    z = function.read(t, x).z
    with torch.enable_grad():
        x = x.double().requires_grad_()
        gradient = slopes(exact(t, x), x)[0]
    truth = precise.pull_back(t, x.detach(), gradient)
    return finite((((z - truth).square() * dt).sum() / (truth.square() * dt).sum()).sqrt().item())
