"""One Newton step on the equation: the correction to the critic, as a mean over fresh paths.

Linearise the driver about the critic. Paths then follow the tilt f_z and grow at the rate f_y, and u - V is the
expected weighted sum of the residuals. What this leaves out is quadratic in the critic's error.
"""

from collections import deque
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple, cast

import torch
from torch import Tensor

from bsde_rl.methods.actor_critic.critic import Critic, NoCritic
from bsde_rl.methods.actor_critic.policies import Greedy, estimating_policy
from bsde_rl.methods.actor_critic.residual import residual, running_cost
from bsde_rl.paths.flow import Flow
from bsde_rl.paths.grid import Grid
from bsde_rl.paths.increments import Increment
from bsde_rl.paths.rollout import rollout


class Outcome(NamedTuple):
    """Float64, of shape (groups, rows)."""

    critic: Tensor  # V at the start
    correction: Tensor  # its mean is u - V
    variates: Tensor  # what was subtracted from the correction, with mean zero
    pathwise: Tensor  # the correction with no variates, and with the whole path's likelihood ratio on every step
    payoff: Tensor  # g, discounted; in a stationary problem, the most that the paths' unfinished lives may be worth
    weight: Tensor  # at the end
    end: Tensor  # x there, in the paths' own type


class _OpenStep(NamedTuple):
    """A step whose residual waits for the critic's reading at its end."""

    position: int
    weight: Tensor
    log_ratio: Tensor | None  # the part of the weight that is a likelihood ratio
    value: Tensor
    cost: Tensor
    martingale: Tensor
    tilt: Tensor
    flow: Flow | None
    lateness: Tensor | None  # the weight at the step's end over the mean one, for what arrives there at once


class Walker:
    """Reads one rollout and keeps running sums only, so memory does not grow with the grid."""

    def __init__(
        self, critic: Critic, grid: Grid, x: Tensor, increments: Iterator[Increment], pushes: bool = True
    ) -> None:
        self.critic, self.x = critic, x
        self._steps = rollout(
            critic.problem, grid, x, increments, estimating_policy(critic) if pushes else Greedy(critic.problem, critic)
        )
        self._start_weight, self._end_weight = grid.start_weight[..., None], grid.end_weight[..., None]
        self.log_weight = self._first = self._correction = self._variates = x.new_zeros(
            x.shape[:2], dtype=torch.float64
        )
        self._pathwise, self._log_ratio = self._correction, cast(Tensor | None, None)
        self._open: _OpenStep | None = None
        # A critic near g closes its gap over the last step. With none, or with events, a jump in value comes at once.
        sudden = isinstance(critic, NoCritic) or bool(critic.problem.agenda)
        self._sudden = (grid.end_weight == 0).any(1).tolist() if sudden else [False] * grid.steps
        self._end = grid.times[-1]

    def _close(self, step: _OpenStep, value: Tensor, end_cost: Tensor) -> None:
        start_weight, end_weight = self._start_weight[step.position], self._end_weight[step.position]
        if step.flow is not None:
            flow = step.flow.decided(value.to(step.cost.dtype))
            value, (start_weight, end_weight) = flow.continuing(value), flow.weights(start_weight, end_weight)
            self.log_weight = self.log_weight + flow.survival.log()
        rise = value - step.value if step.lateness is None else (value - step.value) * step.lateness
        missed = residual(rise, start_weight, step.cost, end_weight, end_cost, step.martingale)
        self._correction = torch.addcmul(self._correction, step.weight, missed)
        if step.log_ratio is not None:
            self._pathwise = torch.addcmul(self._pathwise, step.weight / step.log_ratio.exp(), missed + step.martingale)

    def advance(self) -> Increment:
        """Returns the noise as the path felt it."""
        step = next(self._steps)
        here, earlier = step.decision, self._open
        value, z = here.reading.value.double(), here.reading.z
        if earlier is None:
            self._first = value
        else:
            self._close(earlier, value, running_cost(here.driver, earlier.tilt, z))
            self.log_weight = torch.addcmul(self.log_weight, self._end_weight[earlier.position], here.growth)
        if step.log_likelihood is not None:
            self.log_weight = self.log_weight + step.log_likelihood
            self._log_ratio = step.log_likelihood.double() + (0 if self._log_ratio is None else self._log_ratio)
        # The mean weight over the step. This form stays right when f_y dt is large.
        growth = here.growth * step.dt[:, None]
        mean = torch.where(growth == 0, 1.0, growth.expm1() / growth)
        weight, lateness = self.log_weight.exp() * mean, None
        self.log_weight = torch.addcmul(self.log_weight, self._start_weight[step.index], here.growth)
        martingale = self.critic.expected_gain(here.reading, step.t, step.x, step.dt, step.dw, step.bend)
        if step.leaps:
            martingale = martingale + self.critic.jump_gain(here.reading.value, step.t, step.leaps)
        if self._sudden[step.index]:
            lateness = torch.where(self._end_weight[step.index] == 0, growth.exp() / mean, 1.0)
            martingale = martingale * lateness
        self._variates = torch.addcmul(self._variates, weight, martingale)
        cost = running_cost(here.driver, here.tilt, z)
        self._open, self.x = (
            _OpenStep(step.index, weight, self._log_ratio, value, cost, martingale, here.tilt, step.flow, lateness),
            step.end,
        )
        return step.increment

    def finish(self) -> Outcome:
        assert self._open is not None
        critic, payoff = self.critic, self.critic.beyond(self._end, self.x)
        self._close(self._open, payoff, torch.zeros_like(payoff))
        if critic.problem.stationary:
            payoff = payoff.abs() + critic.scales.value_scale
        weight = self.log_weight.exp()
        pathwise = (
            self._correction + self._variates if self._log_ratio is None else self._pathwise * self._log_ratio.exp()
        )
        return Outcome(self._first, self._correction, self._variates, pathwise, weight * payoff, weight, self.x)


@torch.no_grad()
def walk(
    critic: Critic, grid: Grid, x: Tensor | list[Tensor], increments: Iterator[Increment], coupled: bool = False
) -> list[Outcome]:
    """The outcome on this grid and, if coupled, on every second time of it. x may be one start for each.

    The coarse path follows two steps behind, on the noise that the fine one felt, importance sampling included.
    """
    starts, felt = x if isinstance(x, list) else [x, x], deque[Increment](maxlen=2)
    walkers = [Walker(critic, grid, starts[0], increments)]
    if coupled:
        walkers.append(Walker(critic, grid.coarsen(), starts[1], (felt[0].merge(felt[1]) for _ in count()), False))
    for done in range(1, grid.steps + 1):
        felt.append(walkers[0].advance())
        if coupled and done % 2 == 0:
            walkers[1].advance()
    return [walker.finish() for walker in walkers]
