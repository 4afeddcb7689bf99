"""The holder's choices along paths that never stop, from which the errors of a stopping rule are measured."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from bsde_rl.methods.actor_critic.policies import estimating_policy
from bsde_rl.methods.actor_critic.sampler import NewtonSampler
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import Grid, make_grid
from bsde_rl.paths.rollout import rollout
from bsde_rl.problem.problem import Problem

_MOST_PATHS, _FEWEST_PATHS, _NUMBERS = 1024, 16, 2**22


class Choices(NamedTuple):
    """One for each path and each date before T on which it has an offer."""

    position: Tensor  # of the date in the grid
    x: Tensor  # from which the path would go on
    margin: Tensor  # by how much the offer beats the critic's value of going on
    forgone: Tensor  # the sum of the margins at the rule's earlier stops
    weight: Tensor  # of the path there, over the number of paths
    first: Tensor  # the rule stops here, and has not before
    abrupt: Tensor  # since the date before, the path has started or jumped, or u has
    approach: Tensor  # |Z| over the step that led here

    def select(self, kept: Tensor) -> "Choices":
        return Choices(*(column[kept] for column in self))


def with_chances(problem: Problem, count: int) -> Problem:
    """With about this many dates in place of exercise at any time. Like steps, they lie closer towards T."""
    if not problem.agenda.american:
        return problem
    times = make_grid(replace(problem, agenda=replace(problem.agenda, chances=())), count).times[1:, 0]
    return replace(problem, agenda=replace(problem.agenda, chances=tuple(times.tolist())))


def find_choices(sampler: NewtonSampler, grid: Grid, noise: Noise) -> tuple[Choices, float]:
    """And the work that they took."""
    critic, problem = sampler.critic, sampler.critic.problem
    rows = min(_MOST_PATHS, max(_FEWEST_PATHS, _NUMBERS // (grid.steps * problem.size)))
    x, changed = sampler.x.repeat(1, rows, 1), torch.isin(grid.times, grid.times.new_tensor(problem.changes))
    weight, flow, found = torch.full_like(x[..., 0], 1 / rows, dtype=torch.float64), None, []
    going, abrupt = torch.ones_like(weight, dtype=torch.bool), torch.ones_like(weight, dtype=torch.bool)
    forgone = approach = torch.zeros_like(weight)
    for step in rollout(problem, grid, x, sampler.increments(grid, rows, noise), estimating_policy(critic)):
        if flow is not None:
            stops = flow.offer >= (continuing := flow.continuing(step.decision.reading.value))
            margin, offered = (flow.offer - continuing) / flow.survival, flow.offer > -torch.inf
            position = torch.full_like(weight, step.index, dtype=torch.long)
            here = Choices(position, step.x, margin, forgone, weight, stops & going, abrupt, approach)
            found.append(here.select(offered & (weight > 0)))
            going, forgone = going & ~stops, forgone + margin.nan_to_num(0.0, 0.0, 0.0).relu()
            abrupt = (abrupt & ~offered.any()) | changed[step.index]
        assert step.flow is not None
        flow, exponent = step.flow, step.decision.growth * step.dt[:, None]
        weight = (
            weight * flow.survival * (exponent if step.log_likelihood is None else exponent + step.log_likelihood).exp()
        )
        approach = step.decision.reading.z.norm(dim=-1)
        for leap in step.leaps:
            abrupt = abrupt | (leap.number > 0)
    nothing = Choices(weight.long(), x, weight, weight, weight, going, going, weight).select(torch.zeros_like(going))
    return Choices(*map(torch.cat, zip(*found or [nothing], strict=True))), critic.cost(rows, grid.steps)
