"""The tuned model: train a critic roughly, then correct it by Monte Carlo and measure what is left."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bsde_rl.errors import require_count, require_number
from bsde_rl.methods.method import EVENTS, STATIONARY, TrainedMethod
from bsde_rl.settings import BUDGET, GRADED, TOLERANCE, Soap

if TYPE_CHECKING:
    from bsde_rl.methods.job import Job
    from bsde_rl.solution import Solution

_MOST_EXTRA_BUDGET, _EXTRA_BUDGET_POWER = 10.0, 0.7  # for a tolerance tighter than the default


@dataclass
class ActorCritic(TrainedMethod):
    """`iterations` and `width` describe the first stage of training; later ones grow from there."""

    name = "actor_critic"
    supports = EVENTS | {"region", "checkpoint", "initial", STATIONARY}
    small_operations = True
    optimizer = Soap()
    discretization = GRADED

    iterations: int = 160
    learning_rate: float = 3e-2
    width: int = 32
    budget: float | None = None  # work, in units of about a second; None takes 100, or more for a tight tolerance
    network: Any = None  # your own: network(d) is a module from (t, x) to (batch,)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("model.width", self.width, most=1024)
        if self.budget is not None:
            require_number("model.budget", self.budget, above=0)

    def allowed_work(self, tolerance: float) -> float:
        extra = min(max(TOLERANCE / tolerance, 1.0) ** _EXTRA_BUDGET_POWER, _MOST_EXTRA_BUDGET)
        return float(self.budget or BUDGET * extra)

    def solve(self, job: "Job") -> "Solution":
        from bsde_rl.methods.actor_critic.solver import solve_tuned

        return solve_tuned(job, self)
