"""What a solver reports as it goes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter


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


@dataclass
class History:
    observer: Observer | None = None
    events: list[Event] = field(default_factory=list)
    began: float = field(default_factory=perf_counter)

    @property
    def seconds(self) -> float:
        return perf_counter() - self.began

    def _add(self, event: Event) -> None:
        self.events.append(event)
        if self.observer is not None:
            self.observer(event)

    def training(self, iteration: int, planned: int, loss: float, value: float) -> None:
        self._add(Event("training", iteration, planned, self.seconds, finite(loss), finite(value), None))

    def estimating(self, iteration: int, value: float, error: float) -> None:
        self._add(Event("estimating", iteration, iteration, self.seconds, None, finite(value), finite(error)))

    def resume(self, events: list[Event]) -> None:
        self.began -= events[-1].seconds
        for event in events:
            self._add(event)


def finite(number: float) -> float | None:
    return number if math.isfinite(number) else None
