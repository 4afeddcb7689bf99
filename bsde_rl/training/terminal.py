"""The published models' loss: run Y forwards and compare it with g."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from bsde_rl.core.noise import Noise
from bsde_rl.core.paths import Paths, plain_paths
from bsde_rl.core.problem import Problem, slopes
from bsde_rl.models.published import SharedNetworks, StepwiseNetworks

Published = SharedNetworks | StepwiseNetworks


def mismatch(problem: Problem, paths: Paths, start: Tensor, z: Tensor) -> Tensor:
    """Y_N - g(X_N) on one group of paths."""
    x, rows = paths.x[:, 0], paths.x.shape[2]
    t = paths.times.to(x).expand(-1, rows).contiguous()
    y = start.expand(rows)
    steps = zip(t, paths.times.diff(dim=0).to(x), x, z.unbind(), (z * paths.dw[:, 0]).sum(-1).unbind(), strict=False)
    for now, dt, state, actor, shock in steps:
        y = torch.addcmul(y + shock, problem.call("driver", now, state, y, actor), dt, value=-1)
    payoff: Tensor = problem.call("terminal", x[-1])
    return y - payoff.to(y)


def clipped_square(difference: Tensor, clip: float) -> Tensor:
    return 2 * huber_loss(difference, torch.zeros_like(difference), delta=clip)


def losses(problem: Problem, model: Published, steps: int, batch: int, clip: float, noise: Noise) -> Iterator[Tensor]:
    at_once = max(1, min(16, 2**21 // (steps * batch * problem.dim)))
    while True:
        block = plain_paths(problem, steps, batch, noise, at_once)
        for index in range(at_once):
            paths = block.select(slice(index, index + 1))
            yield clipped_square(mismatch(problem, paths, model.start(), model(paths)), clip)


def start_without_actor(problem: Problem, paths: Paths) -> Tensor:
    """The Y0 that minimises the terminal loss when Z = 0, by Gauss-Newton."""
    start, z = problem.grouped("terminal", paths.x[-1]).mean(), torch.zeros_like(paths.dw[:, 0])
    for _ in range(6):
        with torch.enable_grad():
            each = start.expand(z.shape[1]).clone().requires_grad_()
            difference = mismatch(problem, paths, each, z)
            slope = slopes(difference, each)[0]
        start = start - ((slope * difference.detach()).sum() / slope.square().sum()).nan_to_num(0.0, 0.0, 0.0)
    return start
