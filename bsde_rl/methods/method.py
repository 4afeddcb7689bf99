"""What every method is. Subclass `Method` to put your own into `solve`, the sweeps and their tables."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from bsde_rl.errors import require_count, require_number
from bsde_rl.settings import UNIFORM, Adam, Discretization, Optimizer

if TYPE_CHECKING:
    from bsde_rl.methods.job import Job
    from bsde_rl.solution import Solution

STATIONARY = "infinite horizon"
EVENTS = frozenset({"Exercise", "Payment", "Update", "Absorb", "Switch", "Reflect", "Jumps"})
_KEPT_FOR_BACKWARD = 30  # tensors of a batch's size
_HIDDEN_NUMBERS = 64  # what a network adds to each row


class Method:
    name: ClassVar[str] = "custom"
    supports: ClassVar[frozenset[str]] = frozenset()  # what not every method can take, such as "region" or "Jumps"
    small_operations: ClassVar[bool] = False  # in low dimension it gains nothing from threads, so it gets one
    optimizer: ClassVar[Optimizer] = Adam()
    discretization: ClassVar[Discretization] = UNIFORM

    def solve(self, job: "Job") -> "Solution":
        """End with `job.solution(estimate)`."""
        raise NotImplementedError(f"{type(self).__name__} must define solve(job).")

    def batch_numbers(self, size: int, steps: int) -> int:
        """In one operation, for an equation with this many coordinates. With few, `device=auto` keeps to the CPU."""
        return 0

    def memory(self, size: int, steps: int) -> int:
        """In bytes, roughly, so that a job that cannot fit is refused at once."""
        return 0


@dataclass
class TrainedMethod(Method):
    iterations: int = 2000
    batch: int = 64
    learning_rate: float = 1e-2

    def __post_init__(self) -> None:
        require_count("model.iterations", self.iterations)
        require_count("model.batch", self.batch, least=4, most=2**16)
        require_number("model.learning_rate", self.learning_rate, above=0)

    def batch_numbers(self, size: int, steps: int) -> int:
        return int(self.batch) * steps * size

    def memory(self, size: int, steps: int) -> int:
        return 4 * _KEPT_FOR_BACKWARD * self.batch_numbers(size + _HIDDEN_NUMBERS, steps)
