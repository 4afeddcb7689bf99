"""The geometry of the domain that `Absorb` and `Reflect` bound at all times. x may be grouped or flat."""

from typing import Any

import torch
from torch import Tensor

from bsde_rl.noise import Noise
from bsde_rl.problem.agenda import Listed
from bsde_rl.problem.problem import Problem, slopes

_NEWTON_STEPS = 3  # each squares the distance that is left
_OVERSHOOT = 4  # units in the last place: a value such as where(x >= 105, 3, 0) must see the barrier as reached
_MOST_HALVINGS = 24
_TINY = 1e-30


def distances(problem: Problem, item: Listed[Any], t: Tensor, x: Tensor) -> Tensor:
    """With a last axis of faces."""
    found = problem.ask(item, "distance", t, x)
    return found[..., None] if found.ndim < x.ndim else found


def one_face(
    problem: Problem, item: Listed[Any], t: Tensor, x: Tensor, face: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """All distances, this face or else the one that noise would reach first, and the gradient of its distance."""
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        found = distances(problem, item, t, x)
        if face is None:
            times = found.detach() if item.speeds is None else found.detach() / item.speeds.to(found)
            face = times.argmin(-1, keepdim=True)
        return found.detach(), face, slopes(found.gather(-1, face), x)[0]


def towards_face(distance: Tensor, gradient: Tensor) -> Tensor:
    """Newton's step."""
    return gradient * (-distance / gradient.square().sum(-1, keepdim=True).clamp(min=_TINY))


def onto_face(problem: Problem, item: Listed[Any], t: Tensor, x: Tensor, face: Tensor) -> Tensor:
    """The nearest point of the face, or one just beyond it."""
    for _ in range(_NEWTON_STEPS):
        found, _, gradient = one_face(problem, item, t, x, face)
        x = x + towards_face(found.gather(-1, face), gradient)
    return x - gradient.sign() * x.abs() * (_OVERSHOOT * torch.finfo(x.dtype).eps)


def is_inside(problem: Problem, t: Tensor, x: Tensor) -> Tensor:
    """A mirror's face belongs to the domain, and a barrier's does not."""
    inside = torch.ones_like(x[..., 0], dtype=torch.bool)
    for barrier in problem.agenda.barriers:
        inside &= distances(problem, barrier, t, x).amin(-1) > 0
    for mirror in problem.agenda.mirrors:
        inside &= distances(problem, mirror, t, x).amin(-1) >= 0
    return inside


def room_for(problem: Problem, t: Tensor, x: Tensor, *moves: Tensor) -> Tensor:
    """A share of these moves from x, up to all of them, with which each ends inside. Its last axis has length one."""
    share = torch.ones_like(moves[0][..., :1])
    for _ in range(_MOST_HALVINGS if problem.agenda.barriers or problem.agenda.mirrors else 0):
        fits = torch.stack([is_inside(problem, t, x + share * move) for move in moves]).all(0)
        if fits.all():
            break
        share = torch.where(fits[..., None], share, share / 2)
    return share


def pulled_inside(problem: Problem, t: Tensor, x: Tensor, noise: Noise) -> Tensor:
    """Points outside move towards x0, to a random place inside."""
    if not (problem.agenda.barriers or problem.agenda.mirrors):
        return x
    move = (x - problem.x0) * (1 + noise.uniform(*x.shape[:-1], 1, dtype=x.dtype)) / 2
    pulled = problem.x0 + move * room_for(problem, t, problem.x0, move)
    return torch.where(is_inside(problem, t, x)[..., None], x, pulled)
