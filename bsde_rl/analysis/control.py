"""The feedback policy of an HJB equation, and what it costs in closed loop.

A driver that is concave in z is the least, over tilts theta of the noise's drift, of a running cost plus
theta . z. The best tilt is f_z, it adds sigma f_z to the drift of x, and it costs f - f_z . z.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bsde_rl.analysis.endings import decided, opened
from bsde_rl.errors import MOST_STEPS, require_count
from bsde_rl.function import Function, Reading, flag
from bsde_rl.isolation import isolated
from bsde_rl.methods.actor_critic.policies import Greedy
from bsde_rl.methods.actor_critic.residual import residual, running_cost
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import Grid, make_grid
from bsde_rl.paths.increments import stream
from bsde_rl.paths.rollout import rollout
from bsde_rl.problem.points import read_batch
from bsde_rl.solution import Solution

_STREAM = 200
_PATHS_KEPT = 16


@dataclass(frozen=True)
class Cost:
    mean: float
    standard_error: float

    def __str__(self) -> str:
        return f"{self.mean:.5g} (standard error {self.standard_error:.2g})"


@dataclass(frozen=True)
class ClosedLoop:
    value: float | None  # u(0, x0), the least cost that any policy can have
    cost: Cost
    uncontrolled_cost: Cost
    times: Tensor  # (steps + 1,)
    states: Tensor  # (steps + 1, a few paths, d)
    uncontrolled_states: Tensor

    def __str__(self) -> str:
        value = math.nan if self.value is None else self.value
        return f"value       {value:.5g}\npolicy      {self.cost}\nno control  {self.uncontrolled_cost}"


@isolated()
def feedback(solution: Solution, t: Tensor | float, x: Tensor) -> Tensor:
    """The drift that the policy adds to the state, of shape (batch, d)."""
    problem = solution.problem.precise()
    y, z, covered = solution.trained.evaluate(t, x, pulled_back=True)
    flag(covered, stacklevel=3)
    times, points = read_batch(problem, t, x)
    times, points = times.expand(len(points)), points.to(times, copy=True)
    return problem.diffuse(times, points, problem.linearise(times, points, y.to(times), z.to(times)).tilt).to(z)


def _run(function: Function, grid: Grid, paths: int, seed: int, controlled: bool) -> tuple[Cost, Tensor]:
    problem = function.problem

    def read(t: Tensor, x: Tensor) -> Reading:
        reading = function.read(t, x)
        return reading._replace(z=reading.z * controlled, inner=reading.z)

    x, increments = problem.x0.repeat(1, paths, 1), stream(problem, grid, paths, Noise(problem.device, seed, _STREAM))
    total = nothing = x.new_zeros(1, paths, dtype=torch.float64)
    discount, kept = total + 1, [x[0, :_PATHS_KEPT].clone()]
    for step in rollout(problem, grid, x, increments, Greedy(problem, read)):
        action, reading = step.decision, step.decision.reading
        cost = running_cost(action.driver, action.tilt, reading.z) - action.growth * reading.value
        flow = decided(function, grid.times[step.index + 1], step.end, step.flow)
        discount, cost = discount * (1 if step.log_likelihood is None else step.log_likelihood.exp()), cost * flow.lived
        # The cost is the residual of V = 0. Z . dw has mean zero under any policy, so it only removes noise.
        total = total + discount * residual(0.0, step.dt, cost, nothing, nothing, (reading.inner * step.dw).sum(-1))
        discount = discount * (action.growth * step.dt).exp()
        if step.flow is not None:
            total, discount = total + discount * flow.cash, discount * flow.survival
        kept.append(step.end[0, :_PATHS_KEPT].clone())
    first = opened(function)
    total = first.cash + first.survival * (total + discount * problem.terminal(step.end))
    return Cost(total.mean().item(), total.std().item() / paths**0.5), torch.stack(kept).cpu()


@isolated()
def closed_loop(solution: Solution, paths: int = 4096, steps: int = 200, seed: int = 0) -> ClosedLoop:
    """Run the policy from x0 on fresh noise, holding each action for one step, beside doing nothing."""
    require_count("paths", paths, least=2, most=10**6)
    require_count("steps", steps, most=MOST_STEPS)
    function, grid = solution.trained, make_grid(solution.problem, steps)
    function.require_unchanged()
    (cost, states), (idle_cost, idle_states) = (_run(function, grid, paths, seed, choice) for choice in (True, False))
    return ClosedLoop(solution.value, cost, idle_cost, grid.times[:, 0].cpu(), states, idle_states)
