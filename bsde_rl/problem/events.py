"""What can happen to a path besides diffusing. Users list these in `Equation(..., events=[...])`.

Each function takes t of shape (batch,) and x of shape (batch, d). A plain number stands for a constant function.
Events on one date act in the order listed, and at T before `terminal`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, ClassVar

import torch
from torch import Tensor

from bsde_rl.errors import MOST_DIMENSIONS, MOST_STEPS, InputError, require_count, require_number
from bsde_rl.problem.arrays import as_float64

Field = Callable[[Tensor, Tensor], Tensor]
Dates = Sequence[float] | Tensor


@dataclass(frozen=True)
class _Constant:
    number: float

    def __call__(self, t: Tensor, x: Tensor) -> Tensor:
        return torch.full_like(x[:, 0], self.number)


@dataclass
class Event:
    may_be_numbers: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        kind = type(self).__name__
        for item in fields(self):
            given, name = getattr(self, item.name), f"{kind}'s {item.name}"
            if item.type in (int, bool) or (given is None and item.default is None):
                continue
            if item.name == "dates":
                self.dates: Any = _read_dates(name, given)
            elif isinstance(given, Real) and item.name in self.may_be_numbers:
                require_number(name, given)
                setattr(self, item.name, _Constant(float(given)))
            elif not callable(given):
                raise InputError(f"{name} must be a function of t and x, not {given!r}.")

    @property
    def functions(self) -> dict[str, Callable[..., Tensor]]:
        return {item.name: given for item in fields(self) if callable(given := getattr(self, item.name))}


def require_events(events: Any) -> None:
    if not isinstance(events, list | tuple) or not all(isinstance(event, Event) for event in events):
        raise InputError(f"events must be a list of values such as bsde_rl.Exercise(payoff), not {events!r}.")


def _read_dates(name: str, given: Any) -> tuple[float, ...]:
    dates = torch.atleast_1d(as_float64(name, given))
    if dates.ndim != 1 or not dates.isfinite().all():
        raise InputError(f"{name} must be a list of finite times, not {given!r}.")
    require_count(f"The number of {name}", len(dates), least=0, most=MOST_STEPS)
    return tuple(sorted(dates.tolist()))


@dataclass
class Exercise(Event):
    """The holder may stop and take `payoff`, on these dates or at any time."""

    may_be_numbers = ("payoff",)
    payoff: Field | float
    dates: Dates | None = None


@dataclass
class Payment(Event):
    """`amount` is added to u on each date."""

    may_be_numbers = ("amount",)
    amount: Field | float
    dates: Dates


@dataclass
class Update(Event):
    """x becomes `state`, of shape (batch, d), on each date."""

    state: Field
    dates: Dates


@dataclass
class Absorb(Event):
    """The path ends and pays `value` where `distance` is 0 or less, watched on these dates or always.

    `distance` has shape (batch,) or (batch, faces). It is positive inside, and need not be a true distance.
    """

    may_be_numbers = ("value",)
    distance: Field
    value: Field | float | None = None
    dates: Dates | None = None


@dataclass
class Switch(Event):
    """x becomes `state` whenever `distance` is 0 or less. It is for flags: `state` must leave the distance as it is.

    `linear` promises that u is linear in the flags. They then hold the chance of a touch, which is far less noisy.
    """

    distance: Field
    state: Field
    linear: bool = False


@dataclass
class Reflect(Event):
    """The path is pushed back along the gradient of `distance`. `flux` is u's outward normal derivative."""

    may_be_numbers = ("flux",)
    distance: Field
    flux: Field | float | None = None


@dataclass
class Jumps(Event):
    """At the rate `intensity`, x changes by `move(t, x, mark)` for standard normal marks of shape (batch, mark_dim).

    No drift is added to compensate.
    """

    may_be_numbers = ("intensity",)
    intensity: Field | float
    move: Callable[[Tensor, Tensor, Tensor], Tensor]
    mark_dim: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("Jumps' mark_dim", self.mark_dim, least=0, most=MOST_DIMENSIONS)
