"""What a method learned beyond the one value: u, or Z alone, as a function of t and x."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from bsde_rl.errors import InputError, OutsideTrainingWarning
from bsde_rl.isolation import isolated
from bsde_rl.paths.footprint import Footprint
from bsde_rl.paths.rollout import Decision, Policy, idle, rows_at_once
from bsde_rl.problem.fingerprint import Fingerprint, Scales
from bsde_rl.problem.points import read_batch
from bsde_rl.problem.problem import Problem
from bsde_rl.problem.region import Box
from bsde_rl.sampling.estimate import Estimate


class Reading(NamedTuple):
    """At grouped points."""

    value: Tensor
    gradient: Tensor
    z: Tensor
    inner: Any = None  # whatever else the reader worked out, for its own use


class Values(NamedTuple):
    u: Tensor
    gradient: Tensor  # or Z, if that was asked for
    covered: Tensor


class Function(ABC):
    knows_u: ClassVar[bool] = True
    can_save = False

    def __init__(self, problem: Problem, scales: Scales, footprint: Footprint | None, region: Box | None) -> None:
        self.problem, self.footprint, self.region = problem.snapshot(), footprint, region
        self.fingerprint = Fingerprint(self.problem, scales)

    @abstractmethod
    def read(self, t: Tensor, x: Tensor) -> Reading:
        """In the float type of training, for paths."""

    @abstractmethod
    def _read_precisely(self, t: Tensor, x: Tensor, pulled_back: bool) -> tuple[Tensor, Tensor]:
        """u and its gradient or Z, in float64, so that neither the device nor the batching shows in them."""

    def trained_under(self) -> Policy[Decision]:
        """A policy on whose paths the function is accurate."""
        return idle

    def _stops(self, t: Tensor, x: Tensor) -> Tensor:
        raise self._refusal("asked when to stop")

    def refine(self, x: Any, t: float | None, tolerance: float | None, seed: int | None = None) -> Estimate:
        raise self._refusal("refined")

    def refine_gradient(self, x: Any, t: float | None, paths: int, seed: int | None = None) -> tuple[Tensor, Tensor]:
        raise self._refusal("refined")

    def pack(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        raise self._refusal("saved")

    @staticmethod
    def _refusal(wish: str) -> InputError:
        return InputError(f"This solution cannot be {wish}. Only model=actor_critic learns u for all t and x.")

    def require_unchanged(self) -> None:
        """The snapshot keeps the equation's attributes, but not a tensor edited in place or a global."""
        if part := self.fingerprint.change(self.problem):
            raise InputError(
                f"{self.problem.name} has changed since it was solved: its {part} differs. Undo the change, or "
                "solve it again."
            )

    def _chunks(self, t: Tensor, x: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Grouped float64 points: one group if they share a time, else one for each."""
        size = rows_at_once(self.problem) // 2
        for index, part in enumerate(x.split(size)):
            part = part.to(t.device, torch.float64, copy=part.is_inference())
            yield (t, part[None]) if len(t) == 1 else (t[index * size : (index + 1) * size], part[:, None])

    def covers(self, t: Tensor, x: Tensor) -> Tensor:
        t, x = t[:, None].expand(x.shape[:2]).flatten().contiguous(), x.flatten(0, 1)
        if self.footprint is None:
            return torch.ones_like(t, dtype=torch.bool)
        covered = self.footprint.contains(t, x) | (t == self.problem.horizon)
        return covered if self.region is None else covered | self.region.contains(x)

    @isolated()
    def evaluate(self, t: Any, x: Any, pulled_back: bool = False) -> Values:
        """u, its gradient (or Z) and whether training covered each point, with no warning."""
        if not (self.knows_u or pulled_back):
            raise self._refusal("asked for u or its gradient, only for z")
        self.require_unchanged()
        parts = []
        for times, points in self._chunks(*read_batch(self.problem, t, x)):
            value, gradient = self._read_precisely(times, points, pulled_back)
            parts.append((value.flatten(), gradient.flatten(0, 1), self.covers(times, points)))
        u, gradient, covered = (torch.cat(column) for column in zip(*parts, strict=True))
        device = x.device if isinstance(x, Tensor) else torch.device("cpu")
        dtype = x.dtype if isinstance(x, Tensor) and x.is_floating_point() else torch.float64
        return Values(u.to(device, dtype), gradient.to(device, dtype), covered.to(device))

    @isolated()
    def stops(self, t: Any, x: Any) -> tuple[Tensor, Tensor]:
        """Whether the holder stops at each point, and whether training covered it."""
        if not self.problem.agenda.exercises:
            raise InputError(f"{self.problem.name} has no Exercise event, so there is no stopping rule.")
        self.require_unchanged()
        chunks = list(self._chunks(*read_batch(self.problem, t, x)))
        stops = torch.cat([self._stops(*chunk).flatten() for chunk in chunks])
        covered = torch.cat([self.covers(*chunk) for chunk in chunks])
        return stops.to(x.device if isinstance(x, Tensor) else "cpu"), covered


def flag(covered: Tensor, stacklevel: int) -> None:
    if outside := int((~covered).sum()):
        warnings.warn(
            f"{outside} of {len(covered)} points lie outside what was trained, so the network extrapolates "
            "there. solution.covers(t, x) tells which; solve with a region that holds them.",
            OutsideTrainingWarning,
            stacklevel=stacklevel + 1,
        )
