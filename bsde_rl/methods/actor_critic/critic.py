"""What the correction needs of a function V(t, x), whoever made it."""

import copy
from abc import ABC, abstractmethod
from typing import Any, Self

import torch
from torch import Tensor, nn

from bsde_rl.function import Reading
from bsde_rl.problem.cost import Cost
from bsde_rl.problem.fingerprint import Scales
from bsde_rl.problem.problem import Problem


class Critic(nn.Module, ABC):
    """V is the critic, and sigma' grad V the actor Z."""

    problem: Problem
    cost: Cost
    heavy_tails: bool  # a few paths carry most of g, so estimates sample them more often
    smooth: bool  # V is known to have no ripples finer than the nudges that measure its error

    @property
    @abstractmethod
    def scales(self) -> Scales: ...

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

    def describe(self) -> dict[str, Any]:
        """Plain data from which an untrained critic like this one can be made again."""
        raise NotImplementedError

    def bound_to(self, problem: Problem) -> Self:
        """A copy that computes in this problem's float type, with its shortcuts."""
        return copy.deepcopy(self, {id(self.problem): problem}).to(problem.dtype)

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
