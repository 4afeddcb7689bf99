"""What a method reports of its own run."""

from dataclasses import dataclass, field

from bsde_rl.history import Event


@dataclass(frozen=True)
class RegionAccuracy:
    """Relative L2 errors of the network over the region, from spot checks."""

    value: float
    value_to_spread: float  # the same error, relative to how much u varies over the region at t = 0
    gradient: float
    points: int


@dataclass(frozen=True)
class Diagnostics:
    steps: int  # in the last stage of training
    network_value: float | None = None
    parameters: int = 0
    losses: dict[str, float] = field(default_factory=dict)  # the published models' held-out losses
    region_accuracy: RegionAccuracy | None = None
    seconds: float = 0.0
    work: float | None = None  # what the tuned model used of its budget
    threads: int | None = None
    history: list[Event] = field(default_factory=list, repr=False)
