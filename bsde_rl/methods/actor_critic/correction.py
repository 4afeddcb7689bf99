"""u at one point from a critic: the Newton step on a ladder of grids, with the terms of its error bar."""

import math

from torch import Tensor

from bsde_rl.checks.structure import confirm_structure
from bsde_rl.margins import QUANTILE
from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.newton import NewtonSampler
from bsde_rl.methods.actor_critic.policies import estimating_policy
from bsde_rl.methods.actor_critic.remainder import MOST_POINTS, Remainder
from bsde_rl.noise import Noise
from bsde_rl.sampling.estimate import Tolerance
from bsde_rl.sampling.estimator import Estimator
from bsde_rl.sampling.multilevel import Multilevel
from bsde_rl.sampling.terms import Rounding

_COARSER = 5  # than training's grid: the third grid of the ladder is then about as fine as that
_HOPELESS = 30  # times the work so far: with so much sampling ahead, more training is wanted whatever the remainder


def confirmed(critic: Critic, t: float, x: Tensor, steps: int) -> Critic:
    """The critic, with only those shortcuts that hold on its own paths from this point."""
    problem = confirm_structure(critic.problem, t, x, math.ceil(steps / 2), estimating_policy(critic))
    return critic if problem is critic.problem else critic.bound_to(problem)


class Correction(Estimator):
    def __init__(
        self, critic: Critic, t: float, x: Tensor, steps: int, tolerance: Tolerance, hidden_payoff: float, noise: Noise
    ) -> None:
        self.sampler = NewtonSampler(critic, t, x, max(2, round(steps / _COARSER)))
        ladder = Multilevel(self.sampler, noise.branch(0))
        self.remainder = Remainder(self.sampler, ladder, steps, noise.branch(1))
        super().__init__(ladder, tolerance, [self.remainder, Rounding(ladder, critic.problem.dtype)], hidden_payoff)

    def _critic_in_doubt(self) -> bool:
        """Whether noise hides on which side of half the target the remainder lies."""
        noise = QUANTILE * self.remainder.standard_error
        return noise > self.target / 4 and noise > abs(abs(self.remainder.shift) - self.target / 2)

    def first_look(self) -> None:
        """Enough to tell whether the critic is good enough."""
        self.survey(self.sampler.coarsest)
        while (
            self._critic_in_doubt()
            and self.remainder.tally.count < MOST_POINTS / 16
            and self.sampling_work() < _HOPELESS * self.work
        ):
            self.remainder.sample()
