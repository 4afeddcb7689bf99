"""What the correction needs of a function V(t, x), whoever made it."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from bsde_rl.function import Reading
from bsde_rl.methods.actor_critic.time_basis import TimeBasis
from bsde_rl.paths.barriers import land
from bsde_rl.paths.flow import uneventful
from bsde_rl.paths.jumps import Leap
from bsde_rl.paths.rollout import HIDDEN_NUMBERS
from bsde_rl.problem.cost import Cost
from bsde_rl.problem.fingerprint import Scales
from bsde_rl.problem.problem import Problem

WALK, WALK_A_NUMBER = Cost(1e-4, 6e-9), 3e-9  # of a step with no critic, and of each number in a row
_LANDING_SHARE = 0.7  # of a step's reading: that of V where a jump would land


class Critic(nn.Module, ABC):
    """V is the critic, and sigma' grad V the actor Z."""

    problem: Problem
    own_cost: Cost  # of a step, apart from the equation's functions
    hidden_numbers = HIDDEN_NUMBERS
    heavy_tails: bool  # a few paths carry most of g, so estimates sample them more often
    smooth: bool  # V is known to have no ripples finer than the nudges that measure its error

    @property
    @abstractmethod
    def scales(self) -> Scales: ...

    @property
    def cost(self) -> Cost:
        readings = 1 + _LANDING_SHARE * len(self.problem.agenda.jumps)
        return self.own_cost.times(readings).plus(self.problem.walking_cost).plus(self.problem.reading_cost, readings)

    @abstractmethod
    def differentiate(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Any]:
        """V, its gradient, and whatever `martingale` will want."""

    def forward(self, t: Tensor, x: Tensor) -> Reading:
        value, gradient, inner = self.differentiate(t, x)
        return Reading(value, gradient, self.problem.pull_back(t, x, gradient), inner)

    def martingale(self, reading: Reading, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        """What V is expected to gain from this noise, with mean zero."""
        return (reading.z * dw).sum(-1)

    def expected_gain(
        self, reading: Reading, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor, bend: Tensor | None
    ) -> Tensor:
        """The martingale, with what V gains from the scheme's own bend of the step."""
        martingale = self.martingale(reading, t, x, dt, dw)
        return martingale if bend is None else martingale + (reading.gradient * bend).sum(-1)

    def beyond(self, t: Tensor, x: Tensor) -> Tensor:
        """What follows a grid that ends here: g, or V itself if the grid is one leg of a walk with events."""
        early = self.problem.stationary or (self.problem.agenda and (t < self.problem.horizon).any())
        return self.differentiate(t, x)[0] if early else self.problem.terminal(x)

    def jump_gain(self, value: Tensor, t: Tensor, leaps: Sequence[Leap]) -> Tensor | float:
        """What V is expected to gain from the jumps that came, beyond those that were due, with mean zero."""
        gains = []
        for leap in leaps:
            landed = land(self.problem, uneventful(leap.landing), t, leap.landing)
            after = landed.settle(self.differentiate(t, leap.landing)[0].nan_to_num(0.0, 0.0, 0.0))
            gains.append(leap.surprise * (after - value))
        return sum(gains)

    def describe(self) -> dict[str, Any]:
        """Plain data from which an untrained critic like this one can be made again."""
        raise NotImplementedError

    def bound_to(self, problem: Problem) -> Self:
        """A copy that computes in this problem's float type, with its shortcuts."""
        return copy.deepcopy(self, {id(self.problem): problem}).to(problem.dtype)

    @property
    def time_basis(self) -> TimeBasis:
        """Of a critic that is trained."""
        raise NotImplementedError

    @property
    def size(self) -> tuple[int, bool] | None:
        """Its width and whether it is dense, if it can grow."""
        return None

    def stretch_time(self) -> None:
        """Adapt to the horizon of the problem that it is now bound to."""

    def grown(self, width: int, dense: bool, noise: Any) -> Self:
        """A copy to train further, which may take the chance to grow."""
        return self.bound_to(self.problem)

    def strays(self, t: Tensor, x: Tensor) -> bool:
        """Whether these paths lie so far from those that V was scaled for that it should start again."""
        return False

    @torch.no_grad()
    def start_value(self) -> float:
        x = self.problem.x0[None, None]
        return float(self(x.new_zeros(1, dtype=torch.float64), x).value)


class NoCritic(Critic):
    """V = 0, which leaves plain Monte Carlo. It keeps the scales of the critic that it stands in for."""

    heavy_tails, smooth, hidden_numbers = False, True, 16

    def __init__(self, other: Critic) -> None:
        super().__init__()
        self.problem, self._scales = other.problem, other.scales

    @property
    def scales(self) -> Scales:
        return self._scales

    @property
    def cost(self) -> Cost:
        return WALK.plus(Cost(0.0, WALK_A_NUMBER), self.problem.size).plus(self.problem.walking_cost)

    def differentiate(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Any]:
        return x.new_zeros(x.shape[:2]), x.new_zeros(()).expand_as(x), None

    def jump_gain(self, value: Tensor, t: Tensor, leaps: Sequence[Leap]) -> Tensor | float:
        return 0.0

    def forward(self, t: Tensor, x: Tensor) -> Reading:
        value, gradient, _ = self.differentiate(t, x)
        return Reading(value, gradient, x.new_zeros(*x.shape[:2], self.problem.noise_dim))
