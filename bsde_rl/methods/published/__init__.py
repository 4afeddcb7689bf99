"""The two published models, which report their network's own read-out and have no error bar."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from bsde_rl.errors import InputError, require_count, require_number
from bsde_rl.methods.method import TrainedMethod

if TYPE_CHECKING:
    from bsde_rl.methods.job import Job
    from bsde_rl.methods.published.networks import Networks
    from bsde_rl.noise import Noise
    from bsde_rl.paths.grid import Grid
    from bsde_rl.problem.problem import Problem
    from bsde_rl.solution import Solution

EXTRA_WIDTH = 10  # each hidden layer has d + 10 units
_BYTES_A_WEIGHT = 64  # in three or four layers: itself, its gradient and Adam's two moments


@dataclass
class PublishedMethod(TrainedMethod):
    rate_cuts: list[float] = field(default_factory=list)  # fractions of training at which the rate falls tenfold
    clip: float = 50.0  # D_c: beyond it the terminal loss grows linearly
    patience: int | None = None  # stop after this many iterations without a better held-out loss

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("model.clip", self.clip, above=0)
        for cut in self.rate_cuts:
            require_number("Each of model.rate_cuts", cut, above=0, below=1)
        if self.patience is not None:
            require_count("model.patience", self.patience)

    def networks(self, problem: "Problem", grid: "Grid", guess: float, noise: "Noise") -> "Networks":
        """Untrained. The guess is the best Y0 with no actor."""
        raise NotImplementedError

    def solve(self, job: "Job") -> "Solution":
        from bsde_rl.methods.published.solver import solve_published

        return solve_published(job, self)


@dataclass
class ActorCriticPaper(PublishedMethod):
    """The paper's model: one actor for all steps and a critic for u(0, x)."""

    name = "actor_critic_paper"

    iterations: int = 1000
    rate_cuts: list[float] = field(default_factory=lambda: [0.6, 0.85])
    time_input: bool = True

    def memory(self, size: int, steps: int) -> int:
        return super().memory(size, steps) + 2 * _BYTES_A_WEIGHT * (size + EXTRA_WIDTH) ** 2

    def networks(self, problem: "Problem", grid: "Grid", guess: float, noise: "Noise") -> "Networks":
        from bsde_rl.methods.published.networks import SharedNetworks

        return SharedNetworks(problem, self.time_input, noise)


@dataclass
class DeepBSDE(PublishedMethod):
    """One network for each time step."""

    name = "dbsde"

    start_range: list[float] | None = None  # Y0 starts in this range; None starts it from the data

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.start_range is not None:
            for end in self.start_range:
                require_number("Each end of model.start_range", end)
            if len(self.start_range) != 2 or self.start_range[0] > self.start_range[1]:
                raise InputError(f"model.start_range must be [lowest, highest], not {self.start_range}.")

    def memory(self, size: int, steps: int) -> int:
        return super().memory(size, steps) + steps * _BYTES_A_WEIGHT * (size + EXTRA_WIDTH) ** 2

    def networks(self, problem: "Problem", grid: "Grid", guess: float, noise: "Noise") -> "Networks":
        from bsde_rl.methods.published.networks import StepwiseNetworks

        return StepwiseNetworks(problem, grid, self.start_range or [guess, guess], noise)
