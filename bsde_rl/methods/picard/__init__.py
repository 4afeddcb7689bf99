"""Multilevel Picard iteration: a second opinion on u(0, x0), with no network. docs/picard.md has the formulas."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from bsde_rl.errors import require_number
from bsde_rl.methods.method import Method
from bsde_rl.settings import BUDGET, Discretization

if TYPE_CHECKING:
    from bsde_rl.methods.job import Job
    from bsde_rl.solution import Solution


@dataclass
class Picard(Method):
    name = "picard"
    small_operations = True
    discretization = Discretization(euler=True)

    budget: float = BUDGET  # work, in units of about a second

    def __post_init__(self) -> None:
        require_number("model.budget", self.budget, above=0)

    def solve(self, job: "Job") -> "Solution":
        from bsde_rl.methods.picard.estimate import estimate_by_picard

        return job.solution(estimate_by_picard(job.problem, job.tolerance, self.budget, job.noise(), job.history))
