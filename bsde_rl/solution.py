"""What `solve` returns."""

from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor

from bsde_rl.diagnostics import Diagnostics, RegionAccuracy
from bsde_rl.equations import describe
from bsde_rl.errors import InputError
from bsde_rl.function import Function, Values, flag
from bsde_rl.history import Event
from bsde_rl.isolation import isolated
from bsde_rl.problem.points import read_point
from bsde_rl.problem.problem import Problem
from bsde_rl.sampling.estimate import Estimate, Status
from bsde_rl.storage import Stored, place_in, write_solution


@dataclass(frozen=True)
class Solution:
    """u(0, x0) with its error bar and, if the method learned them, u and its gradient as functions."""

    estimate: Estimate
    diagnostics: Diagnostics
    problem: Problem = field(repr=False)
    function: Function | None = field(default=None, repr=False)

    @property
    def value(self) -> float | None:
        return self.estimate.value

    @property
    def error(self) -> float | None:
        return self.estimate.error

    @property
    def lower(self) -> float | None:
        return self.estimate.lower

    @property
    def upper(self) -> float | None:
        return self.estimate.upper

    @property
    def status(self) -> Status:
        return self.estimate.status

    @property
    def message(self) -> str:
        return self.estimate.message

    @property
    def error_sources(self) -> dict[str, float]:
        return self.estimate.sources

    @property
    def network_value(self) -> float | None:
        return self.diagnostics.network_value

    @property
    def parameters(self) -> int:
        return self.diagnostics.parameters

    @property
    def steps(self) -> int:
        return self.diagnostics.steps

    @property
    def seconds(self) -> float:
        return self.diagnostics.seconds

    @property
    def losses(self) -> dict[str, float]:
        return self.diagnostics.losses

    @property
    def region_accuracy(self) -> RegionAccuracy | None:
        return self.diagnostics.region_accuracy

    @property
    def history(self) -> list[Event]:
        return self.diagnostics.history

    @property
    def can_save(self) -> bool:
        return self.function is not None and self.function.can_save

    @property
    def trained(self) -> Function:
        if self.function is None:
            cause = self.message if self.status == "failed" else "Its method gives the one value, and no function."
            raise InputError(f"This solution cannot be queried or saved. {cause}")
        return self.function

    def _flagged(self, t: Tensor | float, x: Any, pulled_back: bool = False) -> Values:
        values = self.trained.evaluate(t, x, pulled_back)
        flag(values.covered, stacklevel=3)
        return values

    def _flag_point(self, t: float | None, x: Any) -> None:
        with isolated():
            time, point = read_point(self.problem, t, x)
            covered = self.trained.covers(point.new_full((1,), time), point[None, None])
        flag(covered, stacklevel=3)

    def u(self, t: Tensor | float, x: Any) -> Tensor:
        """The network's value, of shape (batch,). `refine` gives one with an error bar."""
        return self._flagged(t, x).u

    def gradient(self, t: Tensor | float, x: Any) -> Tensor:
        """grad u, of shape (batch, d)."""
        return self._flagged(t, x).gradient

    def z(self, t: Tensor | float, x: Any) -> Tensor:
        """sigma' grad u, of shape (batch, noise_dim)."""
        return self._flagged(t, x, pulled_back=True).gradient

    def stops(self, t: Tensor | float, x: Any) -> Tensor:
        """Whether the rule behind `lower` exercises at each point, of shape (batch,). Off its dates it never does."""
        stops, covered = self.trained.stops(t, x)
        flag(covered, stacklevel=2)
        return stops

    def covers(self, t: Tensor | float, x: Any) -> Tensor:
        """Whether each point lies within what was trained."""
        return self.trained.evaluate(t, x, pulled_back=not self.trained.knows_u).covered

    def refine(
        self, x: Any, t: float | None = None, tolerance: float | None = None, seed: int | None = None
    ) -> Estimate:
        """u(t, x) with an error bar at one point of shape (d,), without retraining.

        By default t is that of `value`, and the tolerance and seed are the run's. Each point has its own noise.
        """
        estimate = self.trained.refine(x, t, tolerance, seed)
        self._flag_point(t, x)
        return estimate

    def refine_gradient(
        self, x: Any, t: float | None = None, paths: int = 2**16, seed: int | None = None
    ) -> tuple[Tensor, Tensor]:
        """grad u at one point, corrected on fresh paths, and the 95% half-width of its sampling error."""
        refined = self.trained.refine_gradient(x, t, paths, seed)
        self._flag_point(t, x)
        return refined

    @isolated()
    def stored(self) -> Stored:
        """What a file holds. The equation is described as it was when solved."""
        content, tensors = self.trained.pack()
        problem = self.trained.problem
        content |= {"discretization": asdict(problem.discretization), "equation": describe(problem.equation)}
        return Stored(self.estimate, self.diagnostics, content, tensors)

    def save(self, folder: str | PathLike[str]) -> None:
        stored = self.stored()
        write_solution(place_in(Path(folder)), stored)
