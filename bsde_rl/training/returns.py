"""The tuned model's loss: the critic against the return of each path, at all steps in one pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor

from bsde_rl.core.noise import Noise
from bsde_rl.core.paths import Paths, Policy, halve_steps, increments, node_weights, simulate, time_grid
from bsde_rl.core.region import Box, starts
from bsde_rl.models.actor_critic import Agent

GROUPS = 4  # of paths in a batch; each has its own time grid
_BATCHES_AT_ONCE = 32  # simulating several batches together spreads the cost of the sequential pass


@dataclass(frozen=True)
class Sampling:
    steps: int
    batch: int
    region: Box | None
    steered: int  # how many paths in every four follow the policy
    extrapolated: bool  # targets come from two grids, which removes the leading bias of the time step


def residuals(agent: Agent, paths: Paths) -> Tensor:
    """The return less the critic, of shape (steps, groups, rows)."""
    problem, steps = agent.problem, paths.dw.shape[:2]
    t, dt = paths.times[:-1].flatten(), paths.times.diff(dim=0).flatten()
    x, dw = paths.x[:-1].flatten(0, 1), paths.dw.flatten(0, 1)
    reading, z = agent(t, x)
    driver, rate, slope = problem.linearise(t, x, reading.value, z)
    # The driver's value with its first derivatives. Without the one in y, training diverges where f_y T is large.
    pull = (slope * z).sum(-1) + rate * reading.value
    here = (driver + (pull - pull.detach())).unflatten(0, steps)
    ahead, behind = (weight.to(x.dtype)[..., None] for weight in node_weights(paths.times))
    cost, arrival = here, here[1:]
    if paths.tilt is not None:
        by_step = z.unflatten(0, steps)
        cost = here - (paths.tilt * by_step).sum(-1)
        arrival = here[1:] - (paths.tilt[:-1] * by_step[1:]).sum(-1)
    gain = ahead * cost - agent.martingale(reading, z, t, x, dt, dw).unflatten(0, steps)
    gain = torch.cat([gain[:-1] + behind[1:] * arrival, gain[-1:]])
    excess = problem.grouped("terminal", paths.x[-1]) - reading.value.unflatten(0, steps)
    return excess + gain.flip(0).cumsum(0).flip(0)


def training_policy(agent: Agent, steered: int) -> Policy | None:
    """The tilt f_z on this many paths in every four."""
    problem = agent.problem

    def policy(t: Tensor, x: Tensor, dt: Tensor) -> Tensor:
        chosen = (torch.arange(x.shape[1], device=x.device) % 4 < steered)[:, None]
        reading, z = agent(t, x)
        limit = problem.column(problem.horizon**0.5 / dt)  # a young policy must not throw a path far in one step
        return problem.linearise(t, x, reading.value, z)[2].clamp(-limit, limit) * chosen

    return policy if steered else None


def training_paths(agent: Agent, sampling: Sampling, groups: int, noise: Noise) -> list[Paths]:
    """Paths on jittered grids and, when extrapolating, the same paths on grids twice as fine."""
    problem, rows = agent.problem, sampling.batch // GROUPS
    t, x = starts(problem, sampling.region, groups, rows, noise)
    times = time_grid(problem, sampling.steps, t, noise.uniform(groups) * 0.96 + 0.02)
    policy = training_policy(agent, sampling.steered)
    if not sampling.extrapolated:
        return [simulate(problem, times, x, increments(problem, times.diff(dim=0), rows, noise), policy)]
    fine = halve_steps(times)
    dw = increments(problem, fine.diff(dim=0), rows, noise)
    return [simulate(problem, times, x, dw[::2] + dw[1::2], policy), simulate(problem, fine, x, dw, policy)]


def losses(agent: Agent, sampling: Sampling, noise: Noise, guide: Agent | None = None) -> Iterator[Tensor]:
    """Root mean squares, relative to the scale of u. The root keeps one wild batch from outweighing the rest.

    Paths follow the policy of `guide`, or else the agent's own.
    """
    numbers = sampling.batch * sampling.steps * max(agent.problem.dim, agent.problem.noise_dim)
    for done in count():
        # The policy is as old as the block, so blocks start short.
        batches = max(1, min(4 + 2 * done, _BATCHES_AT_ONCE, 2**21 // numbers))
        block = training_paths(guide or agent, sampling, batches * GROUPS, noise)
        for first in range(0, batches * GROUPS, GROUPS):
            coarse, *fine = (residuals(agent, paths.select(slice(first, first + GROUPS))) for paths in block)
            residual = agent.problem.extrapolate(fine[0][::2], coarse) if fine else coarse
            yield ((residual / agent.network.value_scale).square().mean() + 1e-16).sqrt()
