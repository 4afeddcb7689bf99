"""What every solver is given."""

from dataclasses import dataclass

from bsde_rl.core.noise import Noise
from bsde_rl.core.problem import Problem
from bsde_rl.history import History
from bsde_rl.settings import Optimizer


@dataclass
class Job:
    problem: Problem
    steps: int
    optimizer: Optimizer
    seed: int
    history: History

    def noise(self, *key: int) -> Noise:
        return Noise(self.problem.device, self.seed, *key)
