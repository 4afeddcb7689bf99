"""Barriers that are always watched. A step is weighted by the chance that its Brownian bridge missed them.

With distances a and b at the two ends, in standard deviations of the step, that chance is 1 - exp(-2ab) for each
face. It makes the step of first order, keeps grids coupled, and varies smoothly with x.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bsde_rl.paths.domain import distances, one_face, onto_face
from bsde_rl.paths.flow import Flow
from bsde_rl.problem.agenda import Listed
from bsde_rl.problem.events import Absorb, Switch
from bsde_rl.problem.problem import Problem

STILL = 1e-15  # the speed of a face that no noise crosses: it keeps the arithmetic finite
_SURELY_MISSED = 40.0  # 2ab, beyond which the chance of a touch is below rounding
_FAR, _MOST_CHANGE = 1.0, 2.0  # standard deviations, and a ratio of speeds: beyond them only coarse grids are affected
_WORTH_A_VALUE = 1e-8  # the chance of a touch


class Nearness(NamedTuple):
    gaps: Tensor  # to each face, over the speed at which noise crosses it: in roots of time
    face: Tensor  # the nearest
    normal: Tensor  # the unit direction of the noise that leads away from it


def _noise_normal(problem: Problem, t: Tensor, x: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
    normal = problem.pull_back(t, x, gradient)
    speed = torch.linalg.vector_norm(normal, dim=-1, keepdim=True).clamp(min=STILL)
    return normal / speed, speed


def nearness(problem: Problem, item: Listed[Any], t: Tensor, x: Tensor) -> Nearness:
    """The nearest face has its own speed. The others have their typical ones, which is of first order too.

    A speed that varies is taken half way to the face. That removes most of the bias, as of a price against its log.
    """
    found, face, gradient = one_face(problem, item, t, x)
    normal, speed = _noise_normal(problem, t, x, gradient)
    own = found.gather(-1, face) / speed
    if item.uneven:
        half_way = x - problem.diffuse(t, x, normal * (own / 2).clamp(max=_FAR * problem.horizon**0.5))
        change = speed / _noise_normal(problem, t, half_way, one_face(problem, item, t, half_way, face)[2])[1]
        own = own * change.nan_to_num(1.0).clamp(1 / _MOST_CHANGE, _MOST_CHANGE)
    gaps = own if found.shape[-1] == 1 else (found if item.speeds is None else found / item.speeds.to(found))
    return Nearness(gaps.scatter(-1, face, own), face, normal)


def _missed(before: Tensor, after: Tensor) -> Tensor:
    return -(before.relu() * after.relu() * -2).clamp(min=-_SURELY_MISSED).expm1()


def _touch_time(before: Tensor, after: Tensor) -> Tensor:
    """The mean share of the step before a bridge that does touch first does so: a times Mills' ratio at a + |b|."""
    before = before.relu()
    return before * math.sqrt(math.pi / 2) * torch.special.erfcx((before + after.abs()) * 0.5**0.5)


def end_value(problem: Problem, item: Listed[Absorb], t: Tensor, x: Tensor) -> Tensor:
    return torch.zeros_like(x[..., 0]) if item.event.value is None else problem.ask(item, "value", t, x)


def _value_at_touch(problem: Problem, item: Listed[Absorb], t: Tensor, x: Tensor) -> Tensor:
    """Who may stop at any time can do so just before."""
    value = end_value(problem, item, t, x)
    for exercise in problem.agenda.american:
        value = torch.maximum(value, problem.ask(exercise, "payoff", t, x))
    return value


def cross(
    problem: Problem,
    item: Listed[Absorb],
    flow: Flow,
    times: tuple[Tensor, Tensor],
    points: tuple[Tensor, Tensor],
    gaps: tuple[Tensor, Tensor],
    dw: Tensor,
) -> Flow:
    """The flow of a step with these two ends."""
    (start, finish), (x, end) = times, points
    before, after = (gap * problem.column((finish - start).rsqrt()) for gap in gaps)
    touched, face = 1 - _missed(before, after).prod(-1), (before.relu() * after).argmin(-1, keepdim=True)
    before = before.gather(-1, face)[..., 0]
    when, value = _touch_time(before, after.gather(-1, face)[..., 0]).nan_to_num(1.0), torch.zeros_like(touched)
    if (item.event.value is not None or problem.agenda.american) and (near := touched > _WORTH_A_VALUE).any():
        t = torch.lerp(start[:, None], finish[:, None], when.double())[near]
        place = torch.lerp(x[near], end[near], when[near][:, None])
        # The bridge strays from its chord. Another path's noise, to either side, stands in for that.
        stray = problem.diffuse(t, x[near], dw.roll(1, 1)[near] * (when * (1 - when)).relu().sqrt()[near][:, None])
        t, place, face = t.repeat(2), torch.cat([place + stray, place - stray]), face[near].repeat(2, 1)
        place = torch.where(before[near].repeat(2)[:, None] > 0, onto_face(problem, item, t, place, face), place)
        value[near] = _value_at_touch(problem, item, t, place).view(2, -1).mean(0)
    return flow._replace(lived=flow.lived * (1 - touched * (1 - when))).end(touched, value)


def land(problem: Problem, flow: Flow, t: Tensor, x: Tensor) -> Flow:
    """End the paths that a jump or an update has put beyond a barrier, with its value where they are."""
    for item in problem.agenda.barriers:
        if (outside := distances(problem, item, t, x).amin(-1) <= 0).any():
            flow = flow.end(outside.to(x.dtype), end_value(problem, item, t, x))
    return flow


def switch(problem: Problem, item: Listed[Switch], t: Tensor, x: Tensor, touched: Tensor | float = 0.0) -> Tensor:
    touched = torch.where(distances(problem, item, t, x).amin(-1) <= 0, 1.0, touched).to(x)
    return torch.lerp(x, problem.ask(item, "state", t, x), touched[..., None])


def missed_all(problem: Problem, before: Tensor, after: Tensor, dt: Tensor) -> Tensor:
    return _missed(before / problem.column(dt), after).prod(-1)


def unfelt_noise(problem: Problem, near: Nearness, dt: Tensor, dw: Tensor) -> Tensor:
    """What stopping at a touch adds to dw, on average. Its mean is zero, since a stopped martingale is one."""
    root = problem.column(dt.sqrt())
    before = (near.gaps.gather(-1, near.face) / root).clamp(0, _SURELY_MISSED)
    after = before + (near.normal * dw).sum(-1, keepdim=True) / root
    return near.normal * ((_missed(before, after) - 1) * after * root)
