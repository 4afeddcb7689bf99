"""A value with its error bar, and the rule for its status."""

from dataclasses import dataclass, field, replace
from typing import Literal

from bsde_rl.errors import require_number
from bsde_rl.margins import NEAR_ZERO

Status = Literal["ok", "inaccurate", "failed"]
TIME_RAN_OUT = "The time limit was reached: raise time_limit."


@dataclass(frozen=True)
class Estimate:
    value: float | None  # None if failed
    error: float | None  # the half-width of the 95% interval; None for a method that has none
    status: Status = "ok"
    message: str = "The tolerance was met."
    sources: dict[str, float] = field(default_factory=dict)  # the parts of the error, which add up to it

    @property
    def lower(self) -> float | None:
        return None if self.value is None or self.error is None else self.value - self.error

    @property
    def upper(self) -> float | None:
        return None if self.value is None or self.error is None else self.value + self.error


def failure(cause: str) -> Estimate:
    return Estimate(None, None, "failed", f"No value: {cause}.")


def cut_short(estimate: Estimate) -> Estimate:
    """As it stands when the time limit ends a run."""
    return estimate if estimate.status == "ok" else replace(estimate, message=f"{estimate.message} {TIME_RAN_OUT}")


def scale_of(value: float, payoff_size: float) -> float:
    return max(abs(value), NEAR_ZERO * payoff_size)


@dataclass(frozen=True)
class Tolerance:
    relative: float
    absolute: float = 0.0  # either one will do

    def __post_init__(self) -> None:
        require_number("tolerance", self.relative, above=0, below=1)
        if self.absolute:
            require_number("absolute_tolerance", self.absolute, above=0)

    def target(self, value: float, payoff_size: float = 0.0) -> float:
        """The widest half-width that will do."""
        return max(float(self.relative) * scale_of(value, payoff_size), float(self.absolute))

    def judge(self, value: float, sources: dict[str, float], payoff_size: float = 0.0, remedy: str = "") -> Estimate:
        """This value, with the sum of these errors and the status that they earn."""
        sources = {name: float(part) for name, part in sources.items()}
        value, error, target = float(value), sum(sources.values()), self.target(value, payoff_size)
        if error <= target:
            return Estimate(value, error, sources=sources)
        message = f"The error is {error:.2g}, but the tolerance asks for {target:.2g}. {remedy}"
        return Estimate(value, error, "inaccurate", message.strip(), sources)
