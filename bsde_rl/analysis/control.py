"""The feedback policy of an HJB equation, and what it costs in closed loop.

A driver that is concave in z is the least, over tilts theta of the noise's drift, of a running cost plus
theta . z. The best tilt is f_z, it adds sigma f_z to the drift of x, and it costs f - f_z . z.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from bsde_rl.core.noise import Noise
from bsde_rl.core.paths import increments, time_grid
from bsde_rl.errors import MOST_STEPS, require_count
from bsde_rl.solution import Solution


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
        return f"value       {self.value:.5g}\npolicy      {self.cost}\nno control  {self.uncontrolled_cost}"


def feedback(solution: Solution, t: Tensor | float, x: Tensor) -> Tensor:
    """The drift that the policy adds to the state, of shape (batch, d)."""
    surface, problem = solution.trained, solution.trained.precise.problem
    y, z, covered = surface.evaluate(t, x, pulled_back=True)
    surface.flag(covered)
    t = torch.as_tensor(t, dtype=torch.float64, device=problem.device).expand(len(x))
    points, y, tilt = (item.detach().to(t)[:, None] for item in (x, y, z))
    return problem.grouped("diffuse", t, points, problem.linearise(t, points, y, tilt)[2])[:, 0].to(z)


def _run(solution: Solution, times: Tensor, paths: int, seed: int, controlled: bool) -> tuple[Cost, Tensor]:
    agent, problem = solution.trained.agent, solution.problem
    noise, x = Noise(problem.device, seed, 200), problem.x0.repeat(1, paths, 1)
    cost = x.new_zeros(1, paths, dtype=torch.float64)
    discount, kept = cost + 1, [x[0, :16].clone()]
    for t, dt in zip(times, times.diff(dim=0), strict=False):
        reading, z = agent(t, x)
        acted_on = z if controlled else torch.zeros_like(z)
        driver, rate, tilt = problem.linearise(t, x, reading.value, acted_on)
        dw = increments(problem, dt, paths, noise)
        running = driver - (tilt * acted_on).sum(-1) - rate * reading.value
        # Z . dw has mean zero under any policy, so subtracting it removes noise and adds no bias.
        cost += discount * (running * dt - (z * dw).sum(-1))
        discount *= (rate * dt).exp()
        x = problem.step(t, x, dt, dw, tilt)
        kept.append(x[0, :16].clone())
    cost += discount * problem.grouped("terminal", x)
    return Cost(cost.mean().item(), cost.std().item() / paths**0.5), torch.stack(kept).cpu()


@torch.no_grad()
def closed_loop(solution: Solution, paths: int = 4096, steps: int = 200, seed: int = 0) -> ClosedLoop:
    """Run the policy from x0 on fresh noise, holding each action for one step, beside doing nothing."""
    require_count("paths", paths, least=2, most=10**6)
    require_count("steps", steps, most=MOST_STEPS)
    times = time_grid(solution.problem, steps)
    (cost, states), (idle_cost, idle_states) = (_run(solution, times, paths, seed, choice) for choice in (True, False))
    return ClosedLoop(solution.value, cost, idle_cost, times[:, 0].cpu(), states, idle_states)
