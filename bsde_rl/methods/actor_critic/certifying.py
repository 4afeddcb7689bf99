"""The correction and its error bar around a function that the user already has."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace

from torch import Tensor

from bsde_rl.errors import InputError, OutOfTime, require_number
from bsde_rl.history import finite
from bsde_rl.methods.actor_critic import ActorCritic
from bsde_rl.methods.actor_critic.correction import Question, correction_of
from bsde_rl.methods.actor_critic.own_critic import FunctionCritic
from bsde_rl.methods.actor_critic.pilot import fly_pilot
from bsde_rl.methods.actor_critic.surface import Refining, Surface
from bsde_rl.methods.job import Job
from bsde_rl.methods.method import EVENTS, STATIONARY, Method
from bsde_rl.sampling.estimate import cut_short
from bsde_rl.solution import Solution

_PILOT, _PROBE, _ESTIMATE = range(3)
_LEAST_WORK = 0.3  # so that a rare miss of the function has a chance to show
_REMEDY = "The function's own error dominates: improve it, or solve the equation instead."


@dataclass
class Certify(Method):
    name = "certify"
    supports = EVENTS - {"Exercise"} | {STATIONARY}
    small_operations = True
    discretization = ActorCritic.discretization

    u: Callable[[Tensor, Tensor], Tensor]
    budget: float

    def __post_init__(self) -> None:
        require_number("budget", self.budget, above=0)
        if not callable(self.u):
            raise InputError(f"u must be a function of t and x, not {self.u!r}.")

    def solve(self, job: Job) -> Solution:
        pilot = fly_pilot(job.problem, None, job.steps, job.noise(_PILOT))
        problem = replace(job.problem, dtype=pilot.float_type(job.tolerance))
        critic = FunctionCritic(problem, pilot, self.u, job.noise(_PROBE))
        question = Question(0.0, job.problem.origin, pilot.steps, job.tolerance, pilot.hidden_payoff)
        correction = correction_of(critic, question, job.noise(_ESTIMATE)).first_look(self.budget)
        correction.remainder.remedy, late = _REMEDY, False
        try:
            job.history.estimating(0, correction.value, correction.error)
            while correction.improve(_LEAST_WORK, self.budget):
                job.history.estimating(0, correction.value, correction.error)
        except OutOfTime:
            late = True
        job.history.lift_limit()
        estimate, (relative, absolute) = correction.estimate(), astuple(job.tolerance)
        refining = Refining(pilot.steps, relative, self.budget, pilot.hidden_payoff, job.seed, False, absolute)
        surface = Surface(critic, None, None, refining)
        return job.solution(
            cut_short(estimate) if late else estimate, surface, network_value=finite(critic.start_value())
        )
