"""Rules for one step of dX = drift dt + sigma dW, each with its weak order on smooth coefficients."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from bsde_rl.problem.problem import Problem


@dataclass(frozen=True)
class Scheme(ABC):
    problem: Problem
    order: ClassVar[int]

    @abstractmethod
    def step(self, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor: ...

    def extrapolate(self, fine: Tensor, coarse: Tensor) -> Tensor:
        """Cancel the leading bias of the time step, from the same quantity on a grid and on one half as fine."""
        return fine + (fine - coarse) / (2**self.order - 1)


class Euler(Scheme):
    order = 1

    def step(self, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        problem = self.problem
        return torch.addcmul(x + problem.diffuse(t, x, dw), problem.drift(t, x), problem.column(dt))


class Exact(Scheme):
    """The equation's own step. The trapezoid rule for the driver still leaves the second order."""

    order = 2

    def step(self, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        return self.problem.exact_step(t, x, dt, dw)


class Heun(Scheme):
    """Coefficients at the middle time, and the mean of the drift at both ends. It serves any sigma."""

    order = 1

    def step(self, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        return self._carry_and_move(t + dt / 2, x, self.problem.column(dt), dw)[1]

    def _carry_and_move(self, t: Tensor, x: Tensor, length: Tensor, dw: Tensor) -> tuple[Tensor, Tensor]:
        """x after the drift alone, and after the whole step."""
        problem = self.problem
        if not problem.drifts:
            return x, x + problem.diffuse(t, x, dw)
        drift = problem.drift(t, x)
        carried = torch.addcmul(x, drift, length)
        moved = carried + problem.diffuse(t, x, dw)
        return carried, moved.addcmul_(problem.drift(t, moved) - drift, length, value=0.5)


class AdditiveHeun(Heun):
    """Where sigma is free of x, Heun's step lacks nothing of the second order."""

    order = 2


class Platen(Heun):
    """For a separable sigma: sample it one standard deviation to either side, in place of its two derivatives."""

    order = 2

    def step(self, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        problem, t, length = self.problem, t + dt / 2, self.problem.column(dt)
        carried, moved = self._carry_and_move(t, x, length, dw)
        one, root = torch.ones_like(dw), length.sqrt()
        sigma = problem.diffuse(t, x, one)
        up, down = (problem.diffuse(t, carried.addcmul(sigma, root, value=side), one) for side in (1, -1))
        moved.addcmul_(torch.sub(up + down, sigma, alpha=2), dw, value=0.25)
        return moved.addcmul_(up - down, (dw * dw - length) / root, value=0.25)


def scheme_for(problem: Problem) -> Scheme:
    if problem.discretization.euler:
        return Euler(problem)
    if problem.steps_exactly:
        return Exact(problem)
    if problem.structure.additive:
        return AdditiveHeun(problem)
    return Platen(problem) if problem.structure.separable else Heun(problem)
