"""What every method is given."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bsde_rl.diagnostics import Diagnostics
from bsde_rl.function import Function
from bsde_rl.history import History
from bsde_rl.noise import Noise
from bsde_rl.problem.problem import Problem
from bsde_rl.problem.region import Box
from bsde_rl.sampling.estimate import Estimate, Tolerance
from bsde_rl.settings import Optimizer
from bsde_rl.solution import Solution


@dataclass(frozen=True)
class Job:
    problem: Problem  # checked, and in float64
    steps: int
    tolerance: Tolerance
    seed: int
    history: History
    optimizer: Optimizer
    region: Box | None = None
    checkpoint: Path | None = None
    initial: Solution | None = None

    def noise(self, *key: int) -> Noise:
        return Noise(self.problem.device, self.seed, *key)

    def solution(self, estimate: Estimate, function: Function | None = None, **diagnostics: Any) -> Solution:
        problem = self.problem.snapshot() if function is None else function.problem
        return Solution(estimate, replace(Diagnostics(self.steps), **diagnostics), problem, function)
