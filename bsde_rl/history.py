"""What a solver reports as it goes, and the clock."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from time import perf_counter

from bsde_rl.errors import OutOfTime

_LONGEST_SILENCE = 1.0  # seconds


@dataclass(frozen=True)
class Event:
    phase: str  # "training" or "estimating"
    iteration: int  # training iterations so far
    planned: int  # the iteration at which the current stage of training ends
    seconds: float
    loss: float | None
    value: float | None  # the network's read-out in training, the corrected value after it
    error: float | None


Observer = Callable[[Event], None]
_NOTHING_YET = Event("estimating", 0, 0, 0.0, None, None, None)


@dataclass
class History:
    observer: Observer | None = None
    time_limit: float = math.inf
    events: list[Event] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.began = self._heard = perf_counter()
        self._deadline, self._armed = self.began + self.time_limit, True

    @property
    def seconds(self) -> float:
        return perf_counter() - self.began

    @property
    def seconds_left(self) -> float:
        return self._deadline - perf_counter()

    def _add(self, event: Event) -> None:
        self.events.append(event)
        self._heard = perf_counter()
        if self.observer is not None:
            self.observer(event)

    def pulse(self) -> None:
        """Runs at every call of the equation: repeat the last event after a silence, and stop once at the limit."""
        now = perf_counter()
        if now - self._heard > _LONGEST_SILENCE:
            self._add(replace(self.events[-1] if self.events else _NOTHING_YET, seconds=self.seconds))
        if self._armed and now > self._deadline:
            self.lift_limit()
            raise OutOfTime

    def lift_limit(self) -> None:
        """For what must be finished so that the result is not lost."""
        self._armed = False

    def training(self, iteration: int, planned: int, loss: float, value: float) -> None:
        self._add(Event("training", iteration, planned, self.seconds, finite(loss), finite(value), None))

    def estimating(self, iteration: int, value: float, error: float) -> None:
        self._add(Event("estimating", iteration, iteration, self.seconds, None, finite(value), finite(error)))

    def resume(self, events: list[Event]) -> None:
        self.began -= events[-1].seconds
        self.events.clear()
        for event in events:
            self._add(event)


def finite(number: float) -> float | None:
    return number if math.isfinite(number) else None
