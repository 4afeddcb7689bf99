"""Try the functions of each event before any training."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from bsde_rl.checks.tried import Tried, probe_rows
from bsde_rl.errors import require_count
from bsde_rl.noise import Noise
from bsde_rl.problem.agenda import Listed
from bsde_rl.problem.events import Event, Jumps
from bsde_rl.problem.problem import Problem

_MOST_FACES = 4096  # measuring them costs their number squared
_ON_THE_BOUNDARY = ("value", "flux")  # they need not be finite anywhere else


def _tried_event(problem: Problem, noise: Noise, item: Listed[Event], name: str) -> Tried:
    label = f"{item.label}.{name}"
    function = partial(problem.run, label, getattr(item.event, name))
    tried = Tried(problem.label(label), function, (problem.dim,) if name in ("state", "move") else (), noise)
    if name == "distance":
        x = problem.x0.repeat(probe_rows(problem), 1)
        found = function(_event_times(problem, item, torch.zeros_like(x[:, 0])), x)
        if isinstance(found, Tensor) and found.ndim == 2:
            require_count(f"The number of faces of {item.label}", found.shape[1], most=_MOST_FACES)
            tried.columns = (found.shape[1],)
    return tried


def _event_times(problem: Problem, item: Listed[Event], t: Tensor) -> Tensor:
    return problem.equation.own_time(item.trial_times(t))


def probe_boundaries(problem: Problem) -> None:
    """Enough to tell whether x0 is inside, and what it is worth if not."""
    x = problem.x0.repeat(probe_rows(problem), 1)
    for item in (*problem.agenda.barriers, *problem.agenda.mirrors):
        for name in item.event.functions:
            tried = _tried_event(problem, Noise(problem.device, 0), item, name)
            (tried.check if name == "distance" else tried)(_event_times(problem, item, torch.zeros_like(x[:, 0])), x)


def event_calls(problem: Problem, noise: Noise, t: Tensor, x: Tensor) -> Iterator[tuple[str, Tried, list[Tensor]]]:
    for item in problem.agenda.listed:
        for name in item.event.functions:
            arguments = [_event_times(problem, item, t).to(x), x]
            if isinstance(item.event, Jumps) and name == "move":
                arguments.append(noise.normal(len(x), item.event.mark_dim, dtype=x.dtype))
            yield name, _tried_event(problem, noise, item, name), arguments


def probe_events(problem: Problem, noise: Noise, t: Tensor, x: Tensor) -> None:
    for name, tried, arguments in event_calls(problem, noise, t, x):
        if name not in _ON_THE_BOUNDARY or tried(*arguments).isfinite().all():
            tried.check(*arguments)
        if name not in ("intensity", "move"):
            weights = noise.normal(*tried.columns or (1,), dtype=x.dtype)
            tried.check_slope("x", partial(_mixed, tried, arguments[0], weights), x)


def _mixed(tried: Tried, t: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    return tried(t, x).reshape(len(x), -1) @ weights
