"""The optimisation loop that all trained models share."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from bsde_rl.errors import Divergence
from bsde_rl.methods.training.optimizers import make_update
from bsde_rl.settings import Optimizer

Schedule = Callable[[float], float]  # the fraction of training done, to a factor on the learning rate

_REPORTS = 100
_LEAST_BETWEEN_REPORTS = 10


def rise_and_fall(fraction: float) -> float:
    return min(0.1 + fraction / 0.05, 1.0) * (1 - fraction)


def tenfold_cuts(cuts: list[float]) -> Schedule:
    return lambda fraction: 0.1 ** sum(fraction >= cut for cut in cuts)


def train(
    model: nn.Module,
    losses: Iterator[Tensor],
    iterations: int,
    optimizer: Optimizer,
    learning_rate: float,
    schedule: Schedule,
) -> Iterator[tuple[int, float]]:
    """Yield the iterations done and their recent median loss now and then. Only that waits for the device."""
    weights: list[Tensor] = [weight for weight in model.parameters() if weight.numel() and weight.requires_grad]
    update = make_update(weights, optimizer)
    between_reports = max(_LEAST_BETWEEN_REPORTS, iterations // _REPORTS)
    recent = []
    for iteration in range(1, iterations + 1):
        with torch.enable_grad():
            loss = next(losses)
            gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        with torch.no_grad():
            factor = schedule((iteration - 1) / iterations)
            update(
                [gradient.nan_to_num(0.0, 0.0, 0.0) for gradient in gradients], (optimizer.lr or learning_rate) * factor
            )
        recent.append(loss.detach())
        if iteration % between_reports == 0 or iteration == iterations:
            typical = torch.stack(recent).nan_to_num(math.inf, math.inf).median().item()
            if not math.isfinite(typical):
                raise Divergence(f"the training loss was not finite by iteration {iteration}")
            recent.clear()
            yield iteration, typical
