"""Reflection: a step that ends outside is mirrored in the face, which is of first order.

To third order in the depth, u outside is u at the mirror image plus the flux times the distance between the two.
"""

import torch
from torch import Tensor

from bsde_rl.paths.domain import distances, one_face, towards_face
from bsde_rl.paths.flow import Flow
from bsde_rl.problem.agenda import Listed
from bsde_rl.problem.events import Reflect
from bsde_rl.problem.problem import Problem

MIRRORED, PROJECTED = 2.0, 1.001  # times the depth. The second clears the face's rounding.
_SPARE_BOUNCES = 16  # beyond two for each face. A step that needs more is far too long, and finer grids will tell.


def _bounce(problem: Problem, item: Listed[Reflect], t: Tensor, x: Tensor, times: float) -> tuple[Tensor, Tensor]:
    """Flat points that are outside, sent back through their deepest face, and the flux that this earns."""
    found, face, gradient = one_face(problem, item, t, x)
    foot = x + towards_face(found.gather(-1, face), gradient)
    # The normal is that at the foot: one taken at x would leave a bias of order 1/2 on a curved face.
    found, _, gradient = one_face(problem, item, t, foot, face)
    foot, normal = (
        foot + towards_face(found.gather(-1, face), gradient),
        torch.nn.functional.normalize(gradient, dim=-1),
    )
    length = times * ((foot - x) * normal).sum(-1)
    earned = torch.zeros_like(length) if item.event.flux is None else length * problem.ask(item, "flux", t, foot)
    return torch.addcmul(x, normal, length[:, None]), earned


def reflect(problem: Problem, flow: Flow, t: Tensor, x: Tensor, times: float = MIRRORED) -> tuple[Flow, Tensor]:
    if not problem.agenda.mirrors:
        return flow, x
    flat, t = x.flatten(0, 1).clone(), t.repeat_interleave(x.shape[1])
    earned, rows = torch.zeros_like(flat[:, 0]), torch.arange(len(flat), device=x.device)
    faces = sum(1 if item.speeds is None else len(item.speeds) for item in problem.agenda.mirrors)
    for _ in range(2 * faces + _SPARE_BOUNCES):
        moved = []
        for item in problem.agenda.mirrors:
            moved.append(outside := rows[distances(problem, item, t[rows], flat[rows]).amin(-1) < 0])
            if len(outside):
                flat[outside], flux = _bounce(problem, item, t[outside], flat[outside], times)
                earned[outside] += flux
        if not len(rows := torch.cat(moved).unique()):
            break
    return flow.pay(earned.view(x.shape[:2])), flat.view_as(x)
