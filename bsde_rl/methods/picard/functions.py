"""The equation's four functions on stacked points, and the count of the work that they take.

Points `x` have shape (..., rows, d). Each row has its own time, so `t` is float64 of shape (rows,).
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from bsde_rl.problem.problem import Problem, slopes

# Units of work, fitted to seconds on one core. Each includes its share of the arithmetic around the call.
_CALL_WORK = 2.5e-5
_ROW_WORK = 3e-9
_BYTE_WORK = 1.5e-10
_NORMAL_WORK = 2.5e-9
_REPORT_WORK = 0.5  # between two reports, which leaves room for functions four times as dear as the count assumes


@dataclass
class Meter:
    """Counts work, and calls `report` at even intervals of it, however deep in a sample that falls."""

    report: Callable[[], None] = lambda: None
    work: float = 0.0
    _reported: float = 0.0

    def add(self, work: float) -> None:
        self.work += work
        if self.work - self._reported >= _REPORT_WORK:
            self._reported = self.work
            self.report()

    def add_normals(self, count: int) -> None:
        self.add(_NORMAL_WORK * count)


def _flat(vectors: Tensor, x: Tensor) -> Tensor:
    """One vector for each point of x, as a plain batch."""
    return vectors.expand(*x.shape[:-1], -1).contiguous().flatten(0, -2)


def _flat_numbers(numbers: Tensor, x: Tensor) -> Tensor:
    return numbers.to(x.dtype).expand(x.shape[:-1]).contiguous().flatten()


class Functions:
    def __init__(self, problem: Problem, meter: Meter) -> None:
        self.problem, self.meter = problem, meter
        self.width = max(problem.dim, problem.noise_dim)

    def _count(self, x: Tensor) -> None:
        points = x.numel() // x.shape[-1]
        self.meter.add(_CALL_WORK + points * (_ROW_WORK + _BYTE_WORK * self.width * x.element_size()))

    def _times(self, t: Tensor, x: Tensor) -> Tensor:
        """Nested random times crowd towards T, where a function may be singular, and must not round to it."""
        return _flat_numbers(t.clamp(max=self.problem.horizon * (1 - torch.finfo(x.dtype).eps)), x)

    def origin(self, rows: int, grids: int = 1) -> tuple[Tensor, Tensor]:
        """The point (0, x0) on each row of each grid."""
        x0 = self.problem.x0
        return x0.new_zeros(rows, dtype=torch.float64), x0.expand(grids, rows, -1)

    def drift(self, t: Tensor, x: Tensor) -> Tensor:
        self._count(x)
        return self.problem.drift(self._times(t, x), _flat(x, x)).to(x.dtype).reshape(x.shape)

    def diffuse(self, t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        self._count(x)
        shock = self.problem.diffuse(self._times(t, x), _flat(x, x), _flat(dw, x))
        return shock.to(x.dtype).reshape(x.shape)

    def driver(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        self._count(x)
        driver = self.problem.driver(self._times(t, x), _flat(x, x), _flat_numbers(y, x), _flat(z, x))
        return driver.to(x.dtype).reshape(x.shape[:-1])

    def terminal(self, x: Tensor) -> Tensor:
        self._count(x)
        return self.problem.terminal(_flat(x, x)).to(x.dtype).reshape(x.shape[:-1])

    def terminal_z(self, t: Tensor, x: Tensor) -> Tensor:
        """sigma' grad g, as the derivative of g(x + sigma dw) in dw at 0. That transposes any sigma."""
        with torch.enable_grad():
            dw = x.new_zeros(*x.shape[:-1], self.problem.noise_dim, requires_grad=True)
            payoff = self.terminal(x + self.diffuse(t, x, dw))
            for _ in range(4):  # the way back costs about as much as four calls
                self._count(x)
            return slopes(payoff, dw)[0]
