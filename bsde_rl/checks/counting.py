"""The work that the user's own functions take in one step of a batch."""

from dataclasses import replace

import torch
from torch import Tensor

from bsde_rl.paths.schemes import scheme_for
from bsde_rl.problem.agenda import Listed
from bsde_rl.problem.cost import WITH_GRADIENT, Cost, count_cost
from bsde_rl.problem.events import Absorb, Event, Exercise, Jumps, Payment, Reflect, Switch, Update
from bsde_rl.problem.problem import Problem

_MATCHING = 2.5  # times the work of starting an operation, when its constants have to be matched
# The solver's own part of an event's work, in each step.
_EVENT_STEP: dict[type, Cost] = {
    **dict.fromkeys((Exercise, Payment, Update), Cost(1e-4, 1e-8)),
    **dict.fromkeys((Absorb, Switch), Cost(4e-4, 8e-8)),
    Reflect: Cost(1.5e-3, 1e-7),
    Jumps: Cost(3e-4, 3e-8),
}
_EVENT_READING, _FACE = Cost(4e-4, 1.2e-7), 1.5e-8


def _event_cost(problem: Problem, item: Listed[Event]) -> Cost:
    t = problem.x0.new_full((1,), item.dates[0] if item.dates else 0.0)

    def call(rows: int) -> None:
        x, marks = problem.x0.repeat(1, rows, 1), problem.x0.new_zeros(1, rows, getattr(item.event, "mark_dim", 0))
        for name in item.event.functions:
            problem.ask(item, name, t, x, *[marks] * (name == "move"))

    return count_cost(call)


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
    for item in problem.agenda.listed:
        own = _event_cost(problem, item)
        walking = walking.plus(next(cost for kind, cost in _EVENT_STEP.items() if isinstance(item.event, kind))).plus(
            own, 1 if item.dates else WITH_GRADIENT
        )
        if item.uneven and item.dates is None and not isinstance(item.event, Reflect):
            walking = walking.plus(own.plus(diffuse), WITH_GRADIENT)
        if item.speeds is not None:
            walking = walking.plus(Cost(0.0, _FACE * len(item.speeds))).plus(diffuse, WITH_GRADIENT * (not item.dates))
            reading = reading.plus(Cost(0.0, _FACE * len(item.speeds))).plus(terminal, WITH_GRADIENT)
        if not isinstance(item.event, Jumps):
            reading = reading.plus(_EVENT_READING).plus(own, WITH_GRADIENT)
    if problem.foreign_constants:
        walking, reading = (cost._replace(per_step=_MATCHING * cost.per_step) for cost in (walking, reading))
    return replace(problem, walking_cost=walking, reading_cost=reading)
