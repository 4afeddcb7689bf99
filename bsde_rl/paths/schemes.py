"""Rules for one step of dX = drift dt + sigma dW, each with its weak order on smooth coefficients."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from bsde_rl.problem.problem import Problem

# The variance of a step over the square of its mean distance from the wall.
_NEAR_THE_WALL = 1.5  # both laws exist from 1 to 2
_ON_THE_WALL = 1e6  # keeps the arithmetic finite
_STIFF = 0.5  # of the drift: its change within one step


@dataclass(frozen=True)
class Scheme(ABC):
    problem: Problem
    order: ClassVar[int]

    @abstractmethod
    def step(self, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor: ...

    def move(self, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor, tilt: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The step under a tilt, and any large part of it beyond sigma dw that is known to have mean zero."""
        return self.step(t, x, dt, dw if tilt is None else torch.addcmul(dw, tilt, self.problem.column(dt))), None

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
        return carried, self._mean_drift(t, moved, drift, length)

    def _mean_drift(self, t: Tensor, moved: Tensor, drift: Tensor, length: Tensor) -> Tensor:
        return torch.addcmul(moved, self.problem.drift(t, moved) - drift, length, value=0.5)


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


class Lognormal(Scheme):
    """A step in ln x, which is exact for constant rates and volatilities."""

    order = 2

    def step(self, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        problem, middle = self.problem, t + dt / 2
        # The coefficients are read at x itself, in case they are not proportional there.
        size = torch.where(x == 0, 1.0, x)
        if not problem.structure.separable:
            growth = problem.drift(middle, size) / size - problem.log_variances / 2
            return x * torch.addcdiv(growth * problem.column(dt), problem.diffuse(middle, size, dw), size).exp()
        volatility = problem.diffuse(middle, size, torch.ones_like(dw)) / size
        growth = problem.drift(middle, size) / size - volatility.square() / 2
        return x * torch.addcmul(growth * problem.column(dt), volatility, dw).exp()


def _skew(normal: Tensor, ratio: Tensor) -> Tensor:
    """From a standard normal to a variable of mean 0 and variance 1 that stays above -1 / sqrt(ratio).

    These are the two laws of Andersen's quadratic-exponential scheme: the square of a shifted normal and, nearer to
    the wall, an exponential with an atom on it.
    """
    far = ratio.clamp(max=_NEAR_THE_WALL)
    curve = (far / (2 - far + (4 - 2 * far).sqrt())).sqrt()
    quadratic = (normal + curve * (normal.square() - 1) / 2) * (1 + curve.square() / 2).rsqrt()
    near = ratio.clamp(min=_NEAR_THE_WALL)
    leaves, tail = 2 / (near + 1), (normal * 0.5**0.5).erfc().clamp(min=torch.finfo(normal.dtype).tiny) / 2
    exponential = ((leaves / tail).log().relu() / leaves - 1) * near.rsqrt()
    return torch.where(ratio < _NEAR_THE_WALL, quadratic, exponential)


class Skewed(Heun):
    """For square roots that reach zero: the noise that moves such a coordinate is skewed, so that it cannot cross.

    The skewed noise keeps its mean and variance, so the step is consistent whatever the equation. sigma is taken half
    way along the drift, where it gives a square root's variance to second order.
    """

    def step(self, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        return self.move(t, x, dt, dw, None)[0]

    def _skewed(self, t: Tensor, x: Tensor, room: Tensor, length: Tensor, dw: Tensor) -> Tensor:
        problem, root, walls = self.problem, length.sqrt(), list(self.problem.walls)

        def ratio(size: Tensor, room: Tensor) -> Tensor:
            return torch.where(room > 0, (size * root / room).square(), 0.0).clamp(max=_ON_THE_WALL)

        if problem.structure.diagonal:
            sigma = problem.diffuse(t, x, torch.ones_like(dw))[..., walls]
            side, skewed = sigma.sign() * root, dw.clone()
            skewed[..., walls] = side * _skew(side * dw[..., walls] / length, ratio(sigma, room[..., walls]))
            return skewed
        skewed = dw
        for wall in walls:
            row = problem.pull_back(t, x, (torch.arange(problem.dim, device=x.device) == wall).to(x).expand_as(x))
            size = row.square().sum(-1, keepdim=True).sqrt()
            direction = row / size.clamp(min=torch.finfo(x.dtype).tiny)
            normal = (direction * dw).sum(-1, keepdim=True) / root
            skewed = torch.addcmul(
                skewed, direction, (_skew(normal, ratio(size, room[..., wall, None])) - normal) * root
            )
        return skewed

    def move(self, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor, tilt: Tensor | None) -> tuple[Tensor, Tensor]:
        problem, length, middle = self.problem, self.problem.column(dt), t + dt / 2
        drift = problem.drift(middle, x)
        half_way, carried = torch.addcmul(x, drift, length, value=0.5), torch.addcmul(x, drift, length)
        shock = problem.diffuse(middle, half_way, self._skewed(middle, half_way, carried, length, dw))
        moved = carried + shock if tilt is None else carried + shock + problem.diffuse(middle, half_way, tilt * length)
        return self._mean_drift(middle, moved, drift, length), shock - problem.diffuse(t, x, dw)


def is_stiff(problem: Problem, t: Tensor, x: Tensor, dt: Tensor, unit: Tensor) -> bool:
    """Whether the drift changes much within a step of this length."""
    drift, unit = problem.drift(t, x), unit.clamp(min=1e-300)
    change = problem.drift(t, x + drift * problem.column(dt)) - drift
    return not (change / unit).norm() <= _STIFF * (drift / unit).norm()


def scheme_for(problem: Problem) -> Scheme:
    if problem.discretization.euler:
        return Euler(problem)
    if problem.steps_exactly:
        return Exact(problem)
    if problem.structure.additive:
        return AdditiveHeun(problem)
    if problem.structure.proportional:
        return Lognormal(problem)
    if problem.walls:
        return Skewed(problem)
    return Platen(problem) if problem.structure.separable and not problem.slow else Heun(problem)
