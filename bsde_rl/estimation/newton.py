"""One Newton step on the equation: the correction to the critic, as a mean over fresh paths.

Linearise the driver about the network. Paths then follow the tilt f_z and are discounted at the rate f_y, and
u - V is the expected discounted sum of the one-step residuals. What this leaves out is quadratic in the
network's error.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from bsde_rl.core.noise import Noise
from bsde_rl.core.paths import increments, node_weights
from bsde_rl.models.actor_critic import Agent


class Outcome(NamedTuple):
    """All float64, of shape (groups, rows)."""

    critic: Tensor  # V at the start
    correction: Tensor  # its mean is u - V
    controls: Tensor  # the control variates that were subtracted from the correction
    payoff: Tensor  # g, discounted


class Walker:
    """Steps a batch of paths along one grid and keeps running sums only, so memory does not grow with the grid."""

    def __init__(self, agent: Agent, times: Tensor, x: Tensor) -> None:
        self.agent, self.times, self.x = agent, times, x
        self.dt = times.diff(dim=0)
        self.ahead, self.behind = (weight[..., None] for weight in node_weights(times))
        self.index = 0
        zero = x.new_zeros(x.shape[:2], dtype=torch.float64)
        self.critic = self.correction = self.controls = self.log_discount = self.weight = self.pending = zero
        self.tilt: Tensor | None = None

    def advance(self, dw: Tensor) -> None:
        agent, problem, n = self.agent, self.agent.problem, self.index
        t, dt = self.times[n], self.dt[n]
        reading, z = agent(t, self.x)
        driver, rate, tilt = problem.linearise(t, self.x, reading.value, z)
        value = reading.value.double()
        if self.tilt is None:
            self.critic = value
        else:
            arrival = self.behind[n] * (driver - (self.tilt * z).sum(-1))
            self.correction = torch.addcmul(self.correction, self.weight, self.pending + value + arrival)
        self.log_discount = self.log_discount + self.behind[n] * rate
        if agent.shape.heavy_tails:
            dw = self._favour_large_values(reading.value, z, dt, dw)
        # The mean discount over the step. This form stays right when f_y dt is large.
        growth = rate * dt[:, None]
        self.weight = self.log_discount.exp() * torch.where(growth == 0, 1.0, growth.expm1() / growth)
        self.log_discount = self.log_discount + self.ahead[n] * rate
        martingale = agent.martingale(reading, z, t, self.x, dt, dw)
        self.controls = self.controls + self.weight * martingale
        self.pending = self.ahead[n] * (driver - (tilt * z).sum(-1)) - martingale - value
        self.x, self.tilt, self.index = problem.step(t, self.x, dt, dw, tilt), tilt, n + 1

    def _favour_large_values(self, value: Tensor, z: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        """Importance sampling: push the noise up the slope of ln |V|, and discount by the likelihood ratio."""
        floor = self.critic.abs().to(value) + 0.05 * self.agent.network.value_scale
        length = self.agent.problem.column(dt)
        push = z * (value / (value.square() + floor.square()))[..., None]
        push /= (push.square().sum(-1, keepdim=True) * length).sqrt().clamp(min=1)
        self.log_discount = self.log_discount - (push * (dw + push * length / 2)).sum(-1)
        return dw + push * length

    def finish(self) -> Outcome:
        payoff = self.agent.problem.grouped("terminal", self.x)
        correction = self.correction + self.weight * (self.pending + payoff)
        return Outcome(self.critic, correction, self.controls, self.log_discount.exp() * payoff)


@torch.no_grad()
def walk(agent: Agent, times: Tensor, x: Tensor, noise: Noise, coupled: bool = False, copies: int = 1) -> list[Outcome]:
    """The outcome on this grid and, if coupled, on every second time of it with the same noise.

    The rows of x are `copies` equal blocks that share their noise.
    """
    fine = Walker(agent, times, x)
    coarse = Walker(agent, times[::2], x) if coupled else None
    previous = None
    for n, dt in enumerate(fine.dt):
        dw = increments(agent.problem, dt, x.shape[1] // copies, noise)
        if copies > 1:
            dw = dw.repeat(1, copies, 1)
        fine.advance(dw)
        if coarse is not None and previous is not None and n % 2:
            coarse.advance(previous + dw)
        previous = dw
    return [walker.finish() for walker in (fine, coarse) if walker is not None]
