"""The tuned model's loss: the critic against the return of each path, at all steps in one pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor

from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.policies import exploring, training_policy
from bsde_rl.methods.actor_critic.residual import running_cost, summed_to_the_end, summed_with_events
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import draw_jitter, make_grid
from bsde_rl.paths.increments import draw
from bsde_rl.paths.jumps import Leap
from bsde_rl.paths.proposal import Mixture
from bsde_rl.paths.rollout import Paths, simulate
from bsde_rl.paths.schemes import scheme_for
from bsde_rl.paths.starts import starts
from bsde_rl.problem.region import Box

GROUPS = 4  # of paths in a batch; each has its own time grid
MOST_NUMBERS = 2**21  # in one tensor. Beyond it, page faults cost more than arithmetic.
_BATCHES_AT_ONCE = 32  # simulating several batches together spreads the cost of the sequential pass
_CLOSE_CHOICE, _CLOSE_CHOICE_WEIGHT = 0.05, 12  # the first is of the variation of u
_TINY = 1e-16  # keeps the slope of the root finite at a perfect fit


@dataclass(frozen=True)
class Batches:
    """Which paths training sees."""

    steps: int
    size: int
    region: Box | None
    steered: int  # how many paths in every four follow the policy
    extrapolated: bool  # targets come from two grids, which removes the leading bias of the time step
    explore: Mixture | None = None  # rays along which some paths are driven besides
    reach: float = 1.0  # of the horizon


def _emphasis(margin: Tensor) -> Tensor:
    """The stopping rule needs V where a choice is close. The margins are those at the end of each step."""
    weight = 1 + _CLOSE_CHOICE_WEIGHT / (1 + (margin.roll(1, 0) / _CLOSE_CHOICE).square())
    weight[0] = 1
    return (weight / weight.mean()).sqrt()


def returns_less_critic(critic: Critic, paths: Paths, emphasised: bool = False) -> Tensor:
    """Of shape (steps, groups, rows)."""
    problem, grid, by_step = critic.problem, paths.grid, paths.dw.shape[:2]
    t, x = grid.times[:-1].flatten(), paths.x[:-1].flatten(0, 1)
    reading = critic(t, x)
    driver, growth, slope = problem.linearise(t, x, reading.value, reading.z)
    # The driver's value with its first derivatives. Without the one in y, training diverges where f_y T is large.
    pull = (slope * reading.z).sum(-1) + growth * reading.value
    driver, z = (driver + (pull - pull.detach())).unflatten(0, by_step), reading.z.unflatten(0, by_step)
    cost = running_cost(driver, paths.tilt, z)
    end_cost = running_cost(driver[1:], None if paths.tilt is None else paths.tilt[:-1], z[1:])
    dw, bend = paths.dw.flatten(0, 1), None if paths.bend is None else paths.bend.flatten(0, 1)
    martingale = critic.expected_gain(reading, t, x, grid.dt.flatten(), dw, bend)
    if paths.leaps:
        leaps = [Leap(*(column.flatten(0, 1) for column in leap)) for leap in paths.leaps]
        martingale = martingale + critic.jump_gain(reading.value, t, leaps)
    value, martingale = reading.value.unflatten(0, by_step), martingale.unflatten(0, by_step)
    last = critic.beyond(grid.times[-1], paths.x[-1])
    if paths.flow is None:
        return summed_to_the_end(grid, last - value, cost, end_cost, martingale)
    following = torch.cat([value[1:], last[None]]).detach()
    missed = summed_with_events(grid, paths.flow.decided(following), value, last, cost, end_cost, martingale)
    if not (emphasised and problem.agenda.exercises):
        return missed
    return missed * _emphasis((paths.flow.offer - paths.flow.continuing(following)) / critic.scales.value_scale)


def training_paths(critic: Critic, batches: Batches, groups: int, noise: Noise) -> list[Paths]:
    """Paths on jittered grids and, when extrapolating, the same paths on grids twice as fine."""
    problem, rows = critic.problem, batches.size // GROUPS
    t, x = starts(problem, batches.region, groups, rows, noise)
    grid = make_grid(
        problem,
        batches.steps,
        t,
        draw_jitter(groups, noise),
        None if batches.reach == 1 else t + batches.reach * problem.horizon,
    )
    policy = training_policy(critic, batches.steered)
    if batches.explore is not None:
        policy = exploring(policy, batches.explore, noise.uniform(groups, rows))
    if not batches.extrapolated:
        return [simulate(problem, grid, x, draw(problem, grid.dt, rows, noise), policy)]
    finer = grid.refine()
    fine = draw(problem, finer.dt, rows, noise)
    return [simulate(problem, grid, x, fine[::2].merge(fine[1::2]), policy), simulate(problem, finer, x, fine, policy)]


def return_losses(critic: Critic, batches: Batches, noise: Noise, guide: Critic | None = None) -> Iterator[Tensor]:
    """Root mean squares, relative to the scale of u. The root keeps one wild batch from outweighing the rest.

    Paths follow the policy of `guide`, or else the critic's own.
    """
    numbers, scheme = (
        batches.size * (batches.steps + len(critic.problem.fixed_times)) * critic.problem.size,
        scheme_for(critic.problem),
    )
    for done in count():
        # The policy is as old as the block, so blocks start short.
        at_once = max(1, min(4 + 2 * done, _BATCHES_AT_ONCE, MOST_NUMBERS // numbers))
        block = training_paths(guide or critic, batches, at_once * GROUPS, noise)
        for first in range(0, at_once * GROUPS, GROUPS):
            coarse, *fine = (
                returns_less_critic(critic, paths.select(slice(first, first + GROUPS)), not batches.extrapolated)
                for paths in block
            )
            missed = scheme.extrapolate(fine[0][::2], coarse) if fine else coarse
            yield ((missed / critic.scales.value_scale).square().mean() + _TINY).sqrt()
