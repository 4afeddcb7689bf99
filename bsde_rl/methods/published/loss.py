"""The published models' loss: run Y forwards and compare it with g."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

from bsde_rl.methods.published.networks import Networks
from bsde_rl.noise import Noise
from bsde_rl.paths.rollout import Paths, paths_from_x0
from bsde_rl.problem.problem import Problem, slopes

_BATCHES_AT_ONCE, _MOST_NUMBERS = 16, 2**21  # simulating batches together spreads the cost of the sequential pass
_NEWTON_STEPS = 6


def mismatch(problem: Problem, paths: Paths, start: Tensor, z: Tensor) -> Tensor:
    """Y_N - g(X_N) on one group of paths."""
    x, rows = paths.x[:, 0], paths.x.shape[2]
    t = paths.grid.times.to(x).expand(-1, rows).contiguous()
    y = start.expand(rows)
    steps = zip(t, paths.grid.dt.to(x), x, z.unbind(), (z * paths.dw[:, 0]).sum(-1).unbind(), strict=False)
    for now, dt, state, actor, shock in steps:
        y = torch.addcmul(y + shock, problem.driver(now, state, y, actor), dt, value=-1)
    return y - problem.terminal(x[-1])


def clipped_square(difference: Tensor, clip: float) -> Tensor:
    return 2 * huber_loss(difference, torch.zeros_like(difference), delta=clip)


def terminal_losses(
    problem: Problem, model: Networks, steps: int, batch: int, clip: float, noise: Noise
) -> Iterator[Tensor]:
    at_once = max(1, min(_BATCHES_AT_ONCE, _MOST_NUMBERS // (steps * batch * problem.dim)))
    while True:
        block = paths_from_x0(problem, steps, batch, noise, at_once)
        for index in range(at_once):
            paths = block.select(slice(index, index + 1))
            yield clipped_square(mismatch(problem, paths, model.start(), model(paths)), clip)


def start_without_actor(problem: Problem, paths: Paths) -> Tensor:
    """The Y0 that minimises the terminal loss when Z = 0, by Gauss-Newton."""
    start, z = problem.terminal(paths.x[-1]).mean(), torch.zeros_like(paths.dw[:, 0])
    for _ in range(_NEWTON_STEPS):
        with torch.enable_grad():
            each = start.expand(z.shape[1]).clone().requires_grad_()
            difference = mismatch(problem, paths, each, z)
            slope = slopes(difference, each)[0]
        start = start - ((slope * difference.detach()).sum() / slope.square().sum()).nan_to_num(0.0, 0.0, 0.0)
    return start
