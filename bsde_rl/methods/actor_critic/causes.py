"""Why a run failed, from what can be seen on a few paths."""

import torch
from torch import Tensor

from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.policies import Greedy
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import stream
from bsde_rl.paths.rollout import paths_from, rollout
from bsde_rl.problem.problem import Problem

_PATHS, _NUMBERS = 2048, 2**16
_BLOW_UP_STEPS, _BLOW_UP_PATHS = 256, 16
_RUNAWAY = 1e3  # times its growth rate at the start: the rate that a solution reaches only by blowing up


def _blow_up_time(problem: Problem, t: float, x: Tensor, noise: Noise) -> float | None:
    """When y' = -f(t, X, y, 0), solved backwards from g, grows without bound on most paths."""
    paths = paths_from(problem, make_grid(problem, _BLOW_UP_STEPS, t), x, _BLOW_UP_PATHS, noise)
    y, z = problem.terminal(paths.x[-1]), torch.zeros_like(paths.dw[0])
    gone = torch.zeros_like(y, dtype=torch.bool)
    for step in reversed(range(paths.grid.steps)):
        driver, growth, _ = problem.linearise(paths.grid.times[step], paths.x[step], y, z)
        gone |= (growth * problem.horizon > _RUNAWAY) & (driver * y > 0)
        if gone.double().mean() > 0.5:
            return problem.equation.own_time(paths.grid.times[step]).item()
        dt = paths.grid.dt[step].to(y)
        y = torch.where(gone, y, y + driver * torch.where(growth == 0, dt, (growth * dt).expm1() / growth))
    return None


def _first_not_finite(critic: Critic, t: float, x: Tensor, steps: int, noise: Noise) -> str | None:
    problem = critic.problem
    grid, rows = make_grid(problem, steps, t), min(_PATHS, max(8, _NUMBERS // problem.size))
    for step in rollout(
        problem, grid, x.repeat(1, rows, 1), stream(problem, grid, rows, noise), Greedy(problem, critic)
    ):
        here, when = step.decision, f"at t = {problem.equation.own_time(step.t).item():.3g}"
        if not (here.reading.value.isfinite().all() and here.reading.gradient.isfinite().all()):
            return f"the network, or the function given, is NaN or infinite {when}, at a point that paths reach"
        if (undefined := ~here.driver.isfinite()).any():
            y, z = here.reading.value[undefined][0], here.reading.z[undefined][0].norm()
            return (
                f"{problem.label('driver')} returned NaN or infinity {when}, for y = {y:.3g} and |z| = {z:.3g}. "
                "It must be defined for every y and z, so clamp inside it"
            )
        if not step.end.isfinite().all():
            if (here.tilt.norm(dim=-1) * step.dt.sqrt()).max() > 1:
                return f"the learned policy throws paths to infinity {when}: raise N, or lower the learning rate"
            return f"{problem.label('drift')} or {problem.label('diffuse')} sends a path to NaN or infinity {when}"
    if not problem.terminal(step.end).isfinite().all():
        return f"{problem.label('terminal')} returned NaN or infinity at a point that paths reach. Clamp inside it"
    return None


@torch.no_grad()
def cause_of_failure(critic: Critic, t: float, x: Tensor, steps: int) -> str | None:
    noise = Noise(critic.problem.device, 4)
    if (time := _blow_up_time(critic.problem.precise(), t, x.double(), noise)) is not None:
        return f"the solution blows up near t = {time:.2g}, since the driver grows faster than y. Shorten the horizon"
    return _first_not_finite(critic, t, x, steps, noise)
