"""An equation's events on the solver's clock, with what the checks found out about each."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from types import MethodType
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from bsde_rl.errors import MOST_STEPS, InputError
from bsde_rl.problem.equation import Equation
from bsde_rl.problem.events import Absorb, Event, Exercise, Jumps, Reflect, Switch, require_events

SAME_TIME = 1e-6  # of the horizon: a date given in float32 is still that date

Kind = TypeVar("Kind", bound=Event, covariant=True)


@dataclass(frozen=True, eq=False)
class Listed(Generic[Kind]):
    event: Kind
    label: str
    dates: tuple[float, ...] | None  # None if it may act at any time
    speeds: Tensor | None = None  # (faces,): |sigma' grad distance|, as it typically is near each face
    uneven: bool = False  # that speed changes on the way to a face
    haste: float = 1.0  # rare jumps are drawn this many times too often, and weighted down

    def trial_times(self, t: Tensor) -> Tensor:
        """As many times at which its functions are defined: these, or its dates in turn."""
        if self.dates is None:
            return t
        return t.new_tensor(self.dates)[torch.arange(len(t), device=t.device) % len(self.dates)]

    @property
    def kind(self) -> str:
        return next(base for base in type(self.event).__mro__ if Event in base.__bases__).__name__


@dataclass(frozen=True)
class Agenda:
    listed: tuple[Listed[Event], ...] = ()
    chances: tuple[float, ...] = ()  # the times that stand in for exercise at any time
    gains_only: bool = False  # nothing is ever paid out, so an offer of zero or less is never worth taking

    def __bool__(self) -> bool:
        return bool(self.listed)

    def _always(self, kind: type) -> list[Any]:
        return [item for item in self.listed if isinstance(item.event, kind) and item.dates is None]

    @cached_property
    def barriers(self) -> list[Listed[Absorb]]:
        return self._always(Absorb)

    @cached_property
    def mirrors(self) -> list[Listed[Reflect]]:
        return self._always(Reflect)

    @cached_property
    def switches(self) -> list[Listed[Switch]]:
        return self._always(Switch)

    @cached_property
    def jumps(self) -> list[Listed[Jumps]]:
        return self._always(Jumps)

    @cached_property
    def american(self) -> list[Listed[Exercise]]:
        return self._always(Exercise)

    @cached_property
    def dated(self) -> list[Listed[Event]]:
        return [item for item in self.listed if item.dates is not None]

    @cached_property
    def dates(self) -> tuple[float, ...]:
        return tuple(sorted({date for item in self.dated for date in item.dates or ()}))

    @property
    def exercises(self) -> bool:
        return any(isinstance(item.event, Exercise) for item in self.listed)

    def only(self, keep: Callable[[Listed[Event]], bool]) -> "Agenda":
        return replace(self, listed=tuple(filter(keep, self.listed)))

    def with_each(self, change: Callable[[Listed[Any]], Listed[Any]]) -> "Agenda":
        return replace(self, listed=tuple(map(change, self.listed)))

    def moved_to(self, original: Equation, copy: Equation) -> "Agenda":
        """With the methods of an equation's copy in place of its own."""

        def move(item: Listed[Event]) -> Listed[Event]:
            methods = {
                name: MethodType(function.__func__, copy)
                for name, function in item.event.functions.items()
                if isinstance(function, MethodType) and function.__self__ is original
            }
            return replace(item, event=replace(item.event, **methods)) if methods else item

        return self.with_each(move)


def _solver_dates(equation: Equation, label: str, dates: tuple[float, ...]) -> tuple[float, ...]:
    horizon = equation.horizon
    if math.isinf(horizon):
        raise InputError(f"{label} has dates, which a stationary problem cannot have. Give a finite horizon.")
    if outside := [date for date in dates if not -SAME_TIME <= date / horizon <= 1 + SAME_TIME]:
        raise InputError(f"{label} has the date {outside[0]:g}, which is not between 0 and the horizon, {horizon:g}.")
    return tuple(sorted(equation.own_time(torch.tensor(dates, dtype=torch.float64)).tolist()))


def _merged(dates: list[float], horizon: float) -> dict[float, float]:
    """Each date, and the one that stands for it and for those that differ from it by rounding alone."""
    standing, same = 0.0, {}
    for date in sorted(dates):
        if date - standing > SAME_TIME * horizon:
            standing = horizon if horizon - date <= SAME_TIME * horizon else date
        same[date] = standing
    return same


def read_agenda(equation: Equation) -> Agenda:
    events, listed = equation.events, []
    if not any(isinstance(event, Event) for event in (events if isinstance(events, list | tuple) else [events])):
        return Agenda()  # a user's equation may have an attribute of that name for some other purpose
    require_events(events)
    for index, event in enumerate(events):
        label, dates = f"events[{index}] ({type(event).__name__})", getattr(event, "dates", None)
        if dates is not None:
            dates = _solver_dates(equation, label, dates)
        elif isinstance(event, Exercise) and math.isinf(equation.horizon):
            raise InputError(f"{label} is not supported in a stationary problem. Give a long, finite horizon.")
        listed.append(Listed(event, label, dates))
    same = _merged([date for item in listed for date in item.dates or ()], equation.horizon)
    if len(set(same.values())) > MOST_STEPS:
        raise InputError(f"The events have more than {MOST_STEPS:,} dates between them.")
    for index, item in enumerate(listed):
        if item.dates is not None:
            listed[index] = replace(item, dates=(dates := tuple(same[date] for date in item.dates)))
            if len(set(dates)) < len(dates):
                raise InputError(f"{item.label} has one date twice. List the event twice if it is to act twice.")
    return Agenda(tuple(item for item in listed if item.dates != ()))
