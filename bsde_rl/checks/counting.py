"""The work that the user's own functions take in one step of a batch."""

from dataclasses import replace

import torch
from torch import Tensor

from bsde_rl.paths.schemes import scheme_for
from bsde_rl.problem.cost import WITH_GRADIENT, count_cost
from bsde_rl.problem.problem import Problem

_MATCHING = 2.5  # times the work of starting an operation, when its constants have to be matched


def with_costs(problem: Problem) -> Problem:
    t = problem.x0.new_full((1,), problem.horizon / 2)

    def x(rows: int) -> Tensor:
        return problem.x0.repeat(1, rows, 1)

    def dw(rows: int) -> Tensor:
        return torch.ones(1, rows, problem.noise_dim, device=t.device, dtype=t.dtype)

    move = count_cost(lambda rows: scheme_for(problem).step(t, x(rows), t / 1e4, dw(rows) / 1e2))
    driver = count_cost(lambda rows: problem.driver(t, x(rows), dw(rows)[..., 0], dw(rows)))
    diffuse = count_cost(lambda rows: problem.diffuse(t, x(rows), dw(rows)))
    terminal = count_cost(lambda rows: problem.terminal(x(rows)))
    walking = move.plus(driver, WITH_GRADIENT)
    reading = diffuse.times(2 if problem.structure.diagonal else WITH_GRADIENT).plus(terminal, WITH_GRADIENT)
    if problem.foreign_constants:
        walking, reading = (cost._replace(per_step=_MATCHING * cost.per_step) for cost in (walking, reading))
    return replace(problem, walking_cost=walking, reading_cost=reading)
