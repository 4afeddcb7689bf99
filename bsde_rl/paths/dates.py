"""The events of a date, in the order listed."""

import math

import torch
from torch import Tensor

from bsde_rl.paths.barriers import end_value, land, switch
from bsde_rl.paths.domain import distances
from bsde_rl.paths.flow import Flow, uneventful
from bsde_rl.paths.mirrors import PROJECTED, reflect
from bsde_rl.problem.agenda import Listed
from bsde_rl.problem.events import Absorb, Event, Exercise, Payment
from bsde_rl.problem.problem import Problem


def _offer(problem: Problem, item: Listed[Event], flow: Flow, t: Tensor, x: Tensor) -> Flow:
    payoff = problem.ask(item, "payoff", t, x)
    return flow.allow(torch.where(payoff > 0, payoff, -math.inf) if problem.agenda.gains_only else payoff)


def switched(problem: Problem, t: Tensor, x: Tensor) -> Tensor:
    for item in problem.agenda.switches:
        x = switch(problem, item, t, x)
    return x


def _act(problem: Problem, item: Listed[Event], flow: Flow, t: Tensor, x: Tensor) -> tuple[Flow, Tensor]:
    if isinstance(item.event, Exercise):
        return _offer(problem, item, flow, t, x), x
    if isinstance(item.event, Payment):
        return flow.pay(problem.ask(item, "amount", t, x)), x
    if isinstance(item.event, Absorb):
        outside = distances(problem, item, t, x).amin(-1) <= 0
        return flow.end(outside.to(x.dtype), end_value(problem, item, t, x)), x  # type: ignore[arg-type]
    flow, x = reflect(problem, flow, t, problem.ask(item, "state", t, x), PROJECTED)
    x = switched(problem, t, x)
    return land(problem, flow, t, x), x


def _act_if_due(
    problem: Problem, item: Listed[Event], due: Tensor, flow: Flow, t: Tensor, x: Tensor
) -> tuple[Flow, Tensor]:
    """Only on the groups that are due, since a function need not be defined off its dates."""
    groups = due.nonzero()[:, 0]
    if len(groups) in (0, len(due)):
        return _act(problem, item, flow, t, x) if len(groups) else (flow, x)
    part, moved = _act(problem, item, flow.map(lambda column: column[groups]), t[groups], x[groups])
    merged = (whole.index_copy(0, groups, own) for whole, own in zip(flow, part, strict=True))
    return Flow(*merged), x.index_copy(0, groups, moved)


class Diary:
    """Which events are due at each of these times, of shape (count, groups)."""

    def __init__(self, problem: Problem, times: Tensor, any_time: bool = False) -> None:
        self.problem, self.times, agenda = problem, times, problem.agenda

        def on(dates: tuple[float, ...] | list[float]) -> Tensor:
            return torch.isin(times, times.new_tensor(dates))

        self.due = [(item, on(item.dates or ())) for item in agenda.dated]
        self.chance = on(agenda.chances) | any_time
        self.changed = on([0.0, *problem.changes, problem.horizon]) | any_time

    def before(self, index: int, flow: Flow, x: Tensor) -> Flow:
        """Who may stop at any time can do so just before a date's events."""
        for item in self.problem.agenda.american:
            t = self.problem.just_before(self.times[index])
            flow = _act_if_due(self.problem, item, self.chance[index], flow, t, x)[0]
        return flow

    def act(self, index: int, flow: Flow, x: Tensor) -> tuple[Flow, Tensor]:
        problem, t = self.problem, self.times[index]
        for item, due in self.due:
            flow, x = _act_if_due(problem, item, due[index], flow, t, x)
        for item in problem.agenda.american:
            flow = _act_if_due(problem, item, self.changed[index], flow, t, x)[0]
        return flow, x


def opening(problem: Problem, t: Tensor, x: Tensor) -> tuple[Flow, Tensor]:
    """What happens at once to paths that start here. u includes it, and the critic is the value after it."""
    diary = Diary(problem, t[None], any_time=True)
    x = switched(problem, t, x)
    flow = land(problem, uneventful(x), t, x)
    return diary.act(0, diary.before(0, flow, x), x)
