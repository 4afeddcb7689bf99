"""How far the actor is from the true Z, for equations that know their solution."""

from dataclasses import replace

import torch

from bsde_rl.core.noise import Noise
from bsde_rl.core.paths import plain_paths, simulate
from bsde_rl.core.problem import slopes
from bsde_rl.history import finite
from bsde_rl.solution import Solution
from bsde_rl.training.returns import training_policy


@torch.no_grad()
def z_error(solution: Solution) -> float | None:
    """The relative L2 error of Z over time along fresh paths. None where Z is unknown or zero.

    The paths are uncontrolled, unless training had to follow the policy alone.
    """
    problem = solution.problem
    precise = replace(problem, dtype=torch.float64, foreign_constants=True)
    if solution.status == "failed" or precise.call("exact", precise.x0.new_zeros(1), precise.x0[None]) is None:
        return None
    rows = min(256, max(8, 2**20 // (solution.steps * problem.dim)))
    paths = plain_paths(problem, solution.steps, rows, Noise(problem.device, 2**63 + 1))
    if solution.surface is not None and solution.surface.policy_only:
        paths = simulate(problem, paths.times, problem.x0, paths.dw, training_policy(solution.surface.agent, 4))
    t, x = paths.times[:-1, 0], paths.x[:-1, 0]
    z = solution.published_actor(paths) if solution.published_actor else solution.trained.agent(t, x)[1]
    with torch.enable_grad():
        x = x.double().requires_grad_()
        gradient = slopes(precise.grouped("exact", t, x), x)[0]
    truth, dt = precise.pull_back(t, x.detach(), gradient), paths.times.diff(dim=0)[..., None]
    return finite((((z - truth).square() * dt).sum() / (truth.square() * dt).sum()).sqrt().item())
