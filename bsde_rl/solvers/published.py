"""Train a published model and report its own read-out, as its paper does."""

import math
import statistics
from dataclasses import replace

import torch

from bsde_rl.core.paths import plain_paths
from bsde_rl.errors import Divergence
from bsde_rl.estimation.estimator import failure
from bsde_rl.history import Event
from bsde_rl.models.published import SharedNetworks, StepwiseNetworks
from bsde_rl.settings import ActorCriticPaper, DeepBSDE, PublishedModel
from bsde_rl.solution import Solution
from bsde_rl.solvers.job import Job
from bsde_rl.training.loop import tenfold_cuts, train
from bsde_rl.training.terminal import Published, clipped_square, losses, mismatch, start_without_actor

_HELD_OUT = 256


def _still_drifting(events: list[Event], noise_floor: float) -> bool:
    """Whether the read-out moved, between the last two tenths of training, by more than it wobbles."""
    values = [event.value for event in events if event.value is not None]
    span = max(2, len(values) // 10)
    if len(values) < 2 * span:
        return True
    before, last = values[-2 * span : -span], values[-span:]
    move = abs(statistics.fmean(last) - statistics.fmean(before))
    return move > max(5e-3 * abs(last[-1]), noise_floor, 1.5 * statistics.stdev(last))


def solve_published(job: Job, settings: PublishedModel) -> Solution:
    problem = replace(job.problem, dtype=torch.float32)
    held_out = plain_paths(problem, job.steps, _HELD_OUT, job.noise(0))
    no_actor = torch.zeros_like(held_out.dw[:, 0])
    plain_start = start_without_actor(problem, held_out)
    plain_loss = clipped_square(mismatch(problem, held_out, plain_start, no_actor), settings.clip).item()
    model: Published
    if isinstance(settings, DeepBSDE):
        start_range = settings.start_range or [plain_start.item()] * 2
        model = StepwiseNetworks(problem, job.steps, start_range, job.noise(1))
    else:
        model = SharedNetworks(problem, isinstance(settings, ActorCriticPaper) and settings.time_input, job.noise(1))
    size = sum(weight.numel() for weight in model.parameters())

    def held_out_loss(with_actor: bool = True) -> float:
        model.eval()
        z = model(held_out) if with_actor else no_actor
        loss = clipped_square(mismatch(problem, held_out, model.start(), z), settings.clip).item()
        model.train()
        return loss

    untrained = max(held_out_loss(), held_out_loss(with_actor=False))
    batches = losses(problem, model, job.steps, settings.batch, settings.clip, job.noise(2))
    schedule, best, best_at = tenfold_cuts(settings.rate_cuts), math.inf, 0
    try:
        for done, loss in train(model, batches, settings.iterations, job.optimizer, settings.learning_rate, schedule):
            job.history.training(done, settings.iterations, loss, model.start().item())
            if settings.patience is not None:
                best, best_at = min((best, best_at), (held_out_loss(), done))
                if done - best_at >= settings.patience:
                    break
        final = {"held_out": held_out_loss(), "without_actor": held_out_loss(with_actor=False)}
        if not (math.isfinite(sum(final.values())) and min(loss, final["held_out"]) <= 10 * untrained):
            raise Divergence(f"training diverged, to a held-out loss of {final['held_out']:.3g}")
    except Divergence as cause:
        return Solution(
            None, None, "failed", failure(f"{cause}. Lower the learning rate").message, None, size, job.steps, problem
        )

    value = model.eval().start().item()
    solution = Solution(
        value,
        None,
        "ok",
        "This is the network's own read-out, and it has no error bar.",
        value,
        size,
        job.steps,
        problem,
    )
    solution.losses, solution.published_actor = final, model
    if _still_drifting(job.history.events, 0.02 * plain_loss**0.5):
        solution.status = "inaccurate"
        solution.message += " It was still drifting when training ended: raise model.iterations."
    elif final["held_out"] > 3 * plain_loss and abs(value - plain_start.item()) > plain_loss**0.5:
        solution.status = "inaccurate"
        solution.message += " It is stuck where a constant with no actor fits far better: raise model.iterations."
    return solution
