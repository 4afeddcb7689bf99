"""Features from the events ahead: what each would pay here, and the chance to escape each boundary."""

from typing import Any

import torch
from torch import Tensor
from torch.special import ndtr

from bsde_rl.methods.actor_critic.features import AddGradient, Feature, Hints, Point
from bsde_rl.paths.domain import distances
from bsde_rl.problem.agenda import Listed
from bsde_rl.problem.events import Absorb, Exercise, Payment, Reflect, Switch, Update
from bsde_rl.problem.problem import Problem

_SOONEST = 1e-4  # of the horizon: the least time left, which keeps slopes finite
_FAR = 5.0  # standard deviations, beyond which a face is not felt
_CONSTANT = 1e-6  # of its size


def _next_date(item: Listed[Any], t: Tensor) -> tuple[Tensor, Tensor]:
    """After t, and whether there is one."""
    if item.dates is None:
        return t, torch.ones_like(t, dtype=torch.bool)
    dates = t.new_tensor(item.dates)
    index = torch.bucketize(t.contiguous(), dates, right=True)
    return dates[index.clamp(max=len(dates) - 1)], index < len(dates)


def _of_boundary(problem: Problem, item: Listed[Any], t: Tensor, x: Tensor, gaps: Tensor, life: Tensor) -> list[Tensor]:
    """`gaps` are in roots of time, and `life` is the time that is left."""

    def deviations(time: Tensor) -> Tensor:
        return (gaps * problem.column(time.clamp(min=_SOONEST * problem.horizon).rsqrt())).clamp(-_FAR, _FAR)

    date, event = _next_date(item, t)[0], item.event
    if isinstance(event, Reflect):
        layer = (-deviations(life).relu()).exp().sum(-1) * life.sqrt().to(x)[:, None]
        return [layer] if event.flux is None else [layer, layer * problem.ask(item, "flux", t, x)]
    if item.dates is None:
        escapes = [(deviations(time) * 0.5**0.5).erf().prod(-1) for time in (life, life / _FAR**2)]
    else:
        escapes = [ndtr(deviations(time)).prod(-1) for time in (date - t, (date - t + life) / 2)]
    if isinstance(event, Switch):
        payoff, switched = problem.terminal(x), problem.terminal(problem.ask(item, "state", t, x))
        return [switched, *((1 - escape.relu()) * (switched - payoff) for escape in escapes), escapes[0].relu()]
    columns = escapes if problem.stationary else [*escapes, escapes[0] * problem.terminal(x)]
    return columns if event.value is None else [*columns, (1 - escapes[0]) * problem.ask(item, "value", date, x)]


def _columns(problem: Problem, speeds: list[Tensor], t: Tensor, x: Tensor, life: Tensor) -> list[Tensor]:
    """The payoffs of exercise come first."""
    columns, speeds = [], speeds[::-1]
    for item in sorted(problem.agenda.listed, key=lambda item: not isinstance(item.event, Exercise)):
        (date, ahead), own = _next_date(item, t), []
        if isinstance(item.event, Exercise | Payment):
            own = [problem.ask(item, name, date, x) for name in item.event.functions]
        elif isinstance(item.event, Update):
            own = [problem.terminal(problem.ask(item, "state", date, x))]
        elif isinstance(item.event, Absorb | Reflect | Switch):
            own = _of_boundary(problem, item, t, x, distances(problem, item, date, x) / speeds.pop(), life)
        columns += [column * ahead[:, None] for column in own]
    return columns


def _speeds(problem: Problem) -> list[Tensor]:
    return [item.speeds.to(problem.x0) for item in problem.agenda.listed if item.speeds is not None]


def count_foresight(problem: Problem) -> int:
    t = problem.x0.new_zeros(1, dtype=torch.float64)
    return len(_columns(problem, _speeds(problem), t, problem.x0[None, None], t + problem.horizon))


class Foresight(Feature):
    speeds: Tensor  # of all faces. The network keeps its own, so that a saved one does not depend on the checks.

    def attach(self, problem: Problem, life: float) -> None:
        self.problem, self.life, self.faces = problem, life, list(map(len, _speeds(problem)))
        self.register_buffer("speeds", torch.cat([problem.x0[:0], *_speeds(problem)]))

    def forward(self, point: Point) -> tuple[Tensor, AddGradient]:
        problem, t = self.problem, point.t
        life = torch.full_like(t, self.life) if problem.stationary else problem.horizon - t
        with torch.enable_grad():
            x = point.x.detach().requires_grad_()
            values = torch.stack(_columns(problem, list(self.speeds.split(self.faces)), t, x, life), -1)

        def pulled(weights: Tensor) -> Tensor:
            if not values.requires_grad:
                return torch.zeros_like(x)
            found = torch.autograd.grad(values, x, weights.expand_as(values), retain_graph=True, materialize_grads=True)
            return found[0].nan_to_num(0.0, 0.0, 0.0)

        def add_gradient(total: Tensor | None, sensitivity: Tensor) -> Tensor:
            if sensitivity.requires_grad:  # one slope at a time, so that one that is NaN cannot reach the weights
                units = torch.eye(self.count, device=x.device, dtype=x.dtype)
                parts = [pulled(unit) * own[..., None] for unit, own in zip(units, sensitivity.unbind(-1), strict=True)]
            else:
                parts = [pulled(sensitivity)]
            return sum(parts[1:], parts[0] if total is None else total + parts[0])

        return values.detach().nan_to_num(0.0, 0.0, 0.0), add_gradient

    def size(self, variation: Tensor, hints: Hints) -> Tensor:
        return torch.where(variation > _CONSTANT * variation.max(), variation, hints.value_scale)
