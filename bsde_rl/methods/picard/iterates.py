"""The multilevel Picard recursion.

With the driver split as f = rate y + tilt . z + rest, and the noise given the drift `tilt`,

    u(t, x) = E[ e^(rate (T - t)) g(X_T) + weight rest(S, X_S, u, z) ]

for a random time S. `first` samples this with (u, z) held at a constant guess, and `correction` samples what each
iterate U_n changes in it. The corrections telescope, so u = E first + E correction_0 + E correction_1 + ...

Points have shape (grids, ..., rows, d). A field holds y and then z along its last axis, or y alone if the driver
ignores z.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from bsde_rl.methods.picard.euler import Euler
from bsde_rl.methods.picard.functions import Functions
from bsde_rl.noise import Noise

BRANCHES = 4  # copies of U_(n-1) in U_n, and so the factor by which the bias from their noise falls with each level
_CORRECTIONS = 4  # samples of the newest correction in U_n: with fewer, the noise of z often fails to fall
_FIRST_PAIRS = 2  # mirrored pairs of paths in U_0
# Differences for z move x by a share of the noise still to come. That share is factor / steps^power, as below.
_FIRST_NUDGE = (0.05, 1.0)  # at a kink of g, the variance of z is proportional to it, and so of first order in dt
_CORRECTION_NUDGE = (1.0, 0.5)  # one step's noise: a correction is rough, and a smaller nudge amplifies that
_WIDENING = 1.5  # of the reach with each level, so that the last correction shows what the reach still cuts off
_NUMBERS_AT_ONCE = {"cpu": 2**17, "cuda": 2**23}  # bounds the memory; on a CPU, a step then stays in cache
_LEAST_RATE = 1e-30  # stands in for 0, where the formulas for the random time are 0 / 0

Sampler = Callable[[Tensor, Tensor], Tensor]  # from (t, x) to one sample for each point


@dataclass(frozen=True)
class LinearPart:
    """The part of the driver that the paths take over. Any choice gives the same u; a good one, fewer levels."""

    rate: float
    tilt: Tensor | None  # None if the driver ignores z
    guess: Tensor  # a field: the constant from which the iteration starts
    reach: float = math.inf  # how far from the guess the z of U_0 may lie when the driver sees it


def growth(linear: LinearPart) -> int:
    """How many times the work of the level before a level takes. Differences for z visit three points."""
    return BRANCHES + _CORRECTIONS * (1 if linear.tilt is None else 3)


class Iterates:
    def __init__(self, functions: Functions, linear: LinearPart, grids: tuple[int, ...], noise: Noise) -> None:
        self.functions, self.linear, self.noise = functions, linear, noise
        self.euler = Euler(functions, grids, noise, linear.tilt)
        self.horizon = functions.problem.horizon

    def at_origin(self, sampler: Sampler, rows: int) -> Tensor:
        """Independent samples at (0, x0), of shape (grids, rows, ...)."""
        return self._in_parts(sampler, *self.functions.origin(rows, len(self.euler.grids)))

    def first(self, t: Tensor, x: Tensor) -> Tensor:
        return self.first_paths(t, x)[0].mean(-2)

    def first_paths(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """e^(rate (T - t)) g(X_T) + weight rest(S, X_S, guess) on a mirrored pair of paths, and their X_T."""
        time, weight = self._random_time(t)
        x = self.euler.walk(t, torch.stack([x, x], -3), time, mirrored=True)
        source = weight * self._rest(time, x, self.linear.guess)
        x = self.euler.walk(time, x, torch.full_like(t, self.horizon), mirrored=True)
        return self._discount(t) * self.functions.terminal(x) + source, x

    def correction(self, level: int, t: Tensor, x: Tensor) -> Tensor:
        """weight (rest(U_n) - mean rest(U_(n-1))) at (S, X_S), over the very copies of U_(n-1) that make up U_n."""
        time, weight = self._random_time(t)
        x = self.euler.walk(t, x, time)
        if level == 0:
            later = self._confine(0, self.iterate(0, time, x))
            return weight * (self._rest(time, x, later) - self._rest(time, x, self.linear.guess))
        later, earlier = self._iterate_and_parts(level, time, x)
        later, earlier = self._confine(level, later), self._confine(level - 1, earlier)
        return weight * (self._rest(time, x, later) - self._rest(time, x.unsqueeze(-3), earlier).mean(-2))

    def iterate(self, level: int, t: Tensor, x: Tensor) -> Tensor:
        """One sample of the field U_n."""
        if level == 0:
            return self.repeat(self.first_field, _FIRST_PAIRS, t, x).mean(-3)
        return self._iterate_and_parts(level, t, x)[0]

    def _iterate_and_parts(self, level: int, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """U_n = mean U_(n-1) + mean correction_(n-1), and those copies of U_(n-1)."""
        earlier = self.repeat(partial(self.iterate, level - 1), BRANCHES, t, x)
        corrections = self.repeat(partial(self._correction_field, level - 1), _CORRECTIONS, t, x)
        return earlier.mean(-3) + corrections.mean(-3), earlier

    def first_field(self, t: Tensor, x: Tensor) -> Tensor:
        if self.linear.tilt is None:
            return self.first(t, x)[..., None]
        points, direction, nudge = self._nudged(t, x, *_FIRST_NUDGE)
        values, ends = self.first_paths(t, points)
        y, up, down = values.mean(-2).unbind(1)
        # The path's own sigma' grad g is close to z. It is free of the direction, so the next lines add and subtract
        # the same mean: z stays unbiased where g jumps, and loses most of the direction's noise where g is smooth.
        control = self.functions.terminal_z(torch.full_like(t, self.horizon), ends[:, 0]).mean(-3)
        control = self._discount(t)[:, None] * control
        surprise = (up - down) / (2 * nudge) - (control * direction).sum(-1)
        return torch.cat([y[..., None], control + surprise[..., None] * direction], -1)

    def _correction_field(self, level: int, t: Tensor, x: Tensor) -> Tensor:
        if self.linear.tilt is None:
            return self.correction(level, t, x)[..., None]
        points, direction, nudge = self._nudged(t, x, *_CORRECTION_NUDGE)
        y, up, down = self.correction(level, t, points).unbind(1)
        slope = (up - down) / (2 * nudge)
        return torch.cat([y[..., None], slope[..., None] * direction], -1)

    def _nudged(self, t: Tensor, x: Tensor, factor: float, power: float) -> tuple[Tensor, Tensor, Tensor]:
        """x and x +- nudge sigma direction, along a new second axis, for a standard normal direction.

        z = E[direction (u(up) - u(down)) / (2 nudge)] + O(nudge^2), with no inverse of sigma. The nudge shrinks
        with the time step, so its bias is measured and cancelled together with Euler's.
        """
        direction = self.euler.normal(len(t))
        steps = t.new_tensor(self.euler.grids).reshape(-1, *[1] * (x.ndim - 2))
        nudge = (factor / steps**power * (self.horizon - t).sqrt()).to(x.dtype).clamp(min=torch.finfo(x.dtype).tiny)
        shift = nudge[..., None] * self.functions.diffuse(t, x, direction)
        return torch.stack([x, x + shift, x - shift], 1), direction, nudge

    def _confine(self, level: int, field: Tensor) -> Tensor:
        """Pull z into a ball about the guess. A driver such as |z|^2 would square an outlier again at each level."""
        if math.isinf(self.linear.reach):
            return field
        centre = self.linear.guess[1:].to(field.dtype)
        offset = field[..., 1:] - centre
        share = (self.linear.reach * _WIDENING**level / offset.norm(dim=-1, keepdim=True)).clamp(max=1)
        return torch.cat([field[..., :1], centre + share * offset], -1)

    def _rest(self, t: Tensor, x: Tensor, field: Tensor) -> Tensor:
        """f - rate y - tilt . z."""
        field = field.to(x.dtype)
        x = x.expand(*torch.broadcast_shapes(x.shape[:-1], field.shape[:-1]), -1)
        y, z = field[..., 0], field[..., 1:]
        if self.linear.tilt is None:
            return self.functions.driver(t, x, y, x.new_zeros(self.functions.problem.noise_dim)) - self.linear.rate * y
        return self.functions.driver(t, x, y, z) - self.linear.rate * y - z @ self.linear.tilt.to(x.dtype)

    def _discount(self, t: Tensor) -> Tensor:
        return (self.linear.rate * (self.horizon - t)).exp().to(self.functions.problem.dtype)

    def _random_time(self, t: Tensor) -> tuple[Tensor, Tensor]:
        """S in (t, T) with the density e^(rate (S - t)) / weight, and that weight."""
        rate = self.linear.rate or _LEAST_RATE
        gain = (rate * (self.horizon - t)).expm1()
        time = t + (self.noise.uniform(len(t)) * gain).log1p() / rate
        return time.clamp(max=self.horizon), (gain / rate).to(self.functions.problem.dtype)

    def repeat(self, sampler: Sampler, count: int, t: Tensor, x: Tensor) -> Tensor:
        """Independent samples of a field at each point, along a new axis before the rows."""
        fields = self._in_parts(sampler, t.repeat(count), torch.cat([x] * count, -2))
        return fields.unflatten(-2, (count, len(t)))

    def _in_parts(self, sampler: Sampler, t: Tensor, x: Tensor) -> Tensor:
        """Take a few rows at a time, so that each level of the recursion holds a bounded number of points."""
        numbers = x.shape[1:-1].numel() * self.functions.width
        parts = min(len(t), -(-numbers // _NUMBERS_AT_ONCE[x.device.type]))
        samples = [sampler(*part) for part in zip(t.tensor_split(parts), x.tensor_split(parts, -2), strict=True)]
        return torch.cat(samples, x.ndim - 2)
