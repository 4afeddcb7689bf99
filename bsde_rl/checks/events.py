"""Refuse events that cannot be solved as written, and measure what the solver needs to know of the others."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from bsde_rl.checks.scouts import Points
from bsde_rl.errors import InputError
from bsde_rl.noise import Noise
from bsde_rl.paths.barriers import STILL, end_value, nearness
from bsde_rl.paths.dates import opening
from bsde_rl.paths.domain import distances, one_face
from bsde_rl.paths.jumps import intensity
from bsde_rl.problem.agenda import Listed
from bsde_rl.problem.events import Absorb, Jumps, Payment, Reflect, Switch
from bsde_rl.problem.problem import Problem

_NEAREST, _NUMBERS = 16, 2**20  # points that give a face its speed, and numbers in one call
_ENOUGH_JUMPS = 0.3  # on one path, on average
_MOST_HASTE = 1e9
_EVEN_SPEED = 1e-3
_REACHES, _BISECTIONS, _LEFT_BY_A_STEP = (0.3, 1.0, 3.0), 24, 1e-2


def _at_start(problem: Problem) -> tuple[Tensor, Tensor]:
    return problem.x0.new_zeros(1, dtype=torch.float64), problem.x0[None, None]


def ended_at_once(problem: Problem, may_end: bool) -> tuple[float, str] | None:
    """The value, and the reason, if x0 lies on or beyond a barrier."""
    t, x = _at_start(problem)
    for item in (*problem.agenda.mirrors, *problem.agenda.barriers):
        distance, absorbs = distances(problem, item, t, x).min().item(), isinstance(item.event, Absorb)
        if distance > 0 or (distance == 0 and not absorbs):
            continue
        where = f"x0 lies {'on the edge of' if distance == 0 else 'outside'} the domain of {item.label}"
        if not (absorbs and may_end) or (problem.stationary and distance < 0):
            raise InputError(f"{where}: its distance there is {distance:.3g}, and must be positive inside.")
        return end_value(problem, item, t, x).item(), f"{where}, so the path ends at once."  # type: ignore[arg-type]
    return None


def with_start(problem: Problem) -> Problem:
    """Paths set out from where the events of t = 0 leave them."""
    t, x = _at_start(problem)
    flow, moved = opening(problem, t, x)
    return problem if torch.equal(moved, x) or not flow.survival.all() else replace(problem, start=moved[0, 0])


def _speeds(problem: Problem, item: Listed[Any], t: Tensor, x: Tensor) -> Tensor:
    found, speeds = distances(problem, item, t, x).nan_to_num(torch.inf), []
    nearest = found.topk(min(_NEAREST, len(x)), dim=0, largest=False).indices.T
    at_once = max(1, _NUMBERS // (_NEAREST * (problem.size + len(nearest))))
    for faces in torch.arange(len(nearest), device=x.device).split(at_once):
        rows, face = nearest[faces].flatten(), faces.repeat_interleave(nearest.shape[1])[:, None]
        normal = problem.pull_back(t[rows], x[rows], one_face(problem, item, t[rows], x[rows], face)[2])
        speeds.append(normal.norm(dim=-1).view(len(faces), -1).nanmedian(1).values)
    return torch.cat(speeds).nan_to_num(0.0).clamp(min=STILL)


def _require_continuous(problem: Problem, item: Listed[Any], t: Tensor, x: Tensor, noise: Noise) -> None:
    """Bisect moves of the noise that leave the domain."""
    move = problem.diffuse(t, x, noise.normal(len(x), problem.noise_dim, dtype=x.dtype)) * problem.horizon**0.5
    t, inner, outer = t.repeat(len(_REACHES)), x.repeat(len(_REACHES), 1), torch.cat([x + r * move for r in _REACHES])

    def least(points: Tensor) -> Tensor:
        return distances(problem, item, t, points).amin(-1)

    leaves, drop = (least(inner) > 0) & (least(outer) <= 0), least(inner)
    for _ in range(_BISECTIONS if leaves.any() else 0):
        middle = (inner + outer) / 2
        inside = (least(middle) > 0)[:, None]
        inner, outer = torch.where(inside, middle, inner), torch.where(inside, outer, middle)
    if leaves.any() and (least(inner) > _LEFT_BY_A_STEP * drop)[leaves].double().mean() > 0.5:
        raise InputError(
            f"The distance of {item.label} jumps at the boundary. It must fall to zero continuously: write "
            "x[:, 0] - 90, not x[:, 0] > 90."
        )


def _haste(problem: Problem, item: Listed[Jumps], t: Tensor, x: Tensor) -> float:
    expected = intensity(problem, item, t, x).nanmean().item() * problem.horizon
    return min(max(_ENOUGH_JUMPS / expected, 1.0), _MOST_HASTE) if expected > 0 else 1.0


def _flat(problem: Problem, points: Points) -> Points:
    t, x = problem.flatten(points[1], *points)
    return t[x.isfinite().all(1)], x[x.isfinite().all(1)]


def measure_events(problem: Problem, points: Points, noise: Noise) -> Problem:
    t, x = _flat(problem, points)

    def measured(item: Listed[Any]) -> Listed[Any]:
        if isinstance(item.event, Absorb | Reflect | Switch):
            if item.dates is None:
                _require_continuous(problem, item, t, x, noise)
            times = item.trial_times(t)
            item = replace(item, speeds=_speeds(problem, item, times, x))
            near, half_way = (nearness(problem, replace(item, uneven=flag), times, x).gaps for flag in (False, True))
            return replace(item, uneven=not torch.allclose(near, half_way, rtol=_EVEN_SPEED, equal_nan=True))
        return replace(item, haste=_haste(problem, item, t, x)) if isinstance(item.event, Jumps) else item

    return replace(problem, agenda=problem.agenda.with_each(measured)) if len(x) else problem


def find_gains_only(problem: Problem, points: Points) -> Problem:
    """Whether never stopping is worth zero or more, since nothing negative is ever paid."""
    t, x = _flat(problem, points)
    paid = [problem.terminal(x), problem.driver(t, x, torch.zeros_like(t), x.new_zeros(len(x), problem.noise_dim))]
    for item in problem.agenda.listed:
        times = item.trial_times(t)
        if isinstance(item.event, Payment | Absorb | Reflect):
            paid += [problem.ask(item, name, times, x) for name in item.event.functions if name != "distance"]
    return replace(problem, agenda=replace(problem.agenda, gains_only=not (torch.stack(paid) < 0).any()))
