"""Train a published model and report its own read-out, as its paper does."""

import math
import statistics
from dataclasses import replace

import torch

from bsde_rl.errors import Divergence, OutOfTime
from bsde_rl.methods.job import Job
from bsde_rl.methods.published import PublishedMethod
from bsde_rl.methods.published.actor import Actor
from bsde_rl.methods.published.loss import clipped_square, mismatch, start_without_actor, terminal_losses
from bsde_rl.methods.training.loop import tenfold_cuts, train
from bsde_rl.paths.footprint import survey_footprint
from bsde_rl.paths.rollout import idle, paths_from_x0
from bsde_rl.problem.fingerprint import Scales
from bsde_rl.sampling.estimate import TIME_RAN_OUT, Estimate, failure
from bsde_rl.solution import Solution

_HELD_OUT_PATHS, _WEIGHTS, _TRAINING, _FOOTPRINT = range(4)
_HELD_OUT = 256
_DIVERGED = 10  # times the untrained loss
_SETTLED = 0.0075  # of the value: about the error that these models have at best
_NOISE_SHARE = 0.03  # of the spread of the terminal mismatch, by which batches alone move the read-out
_WORSE = 1.05  # times a held-out loss, beyond its noise on shared paths
_LARGE_MISMATCH = 0.2  # of the value: the driver then sees a Y far from u along the way


def _still_drifting(values: list[float], noise: float) -> bool:
    """Whether the read-out kept moving one way over the last three tenths of training, by more than it wobbles."""
    span = max(2, len(values) // 10)
    if len(values) < 3 * span:
        return True
    first, middle, last = (statistics.fmean(values[len(values) - back * span :][:span]) for back in (3, 2, 1))
    wobble = max(_SETTLED * abs(last), _NOISE_SHARE * noise, 2 * statistics.stdev(values[-span:]))
    return (middle - first) * (last - middle) > 0 and abs(last - first) > wobble


def _actor_harms(losses: dict[str, float], value: float, plain_value: float, plain_loss: float) -> bool:
    """Whether no actor fits better, where that matters: the value is not simply that of having none."""
    worse = losses["held_out"] > _WORSE * min(plain_loss, losses["without_actor"])
    moved = abs(value - plain_value) > max(_SETTLED * abs(value), 3 * (plain_loss / _HELD_OUT) ** 0.5)
    return worse and (moved or losses["held_out"] ** 0.5 > _LARGE_MISMATCH * abs(value))


def solve_published(job: Job, settings: PublishedMethod) -> Solution:
    problem = replace(job.problem, dtype=torch.float32)
    held_out = paths_from_x0(problem, job.steps, _HELD_OUT, job.noise(_HELD_OUT_PATHS))
    no_actor = torch.zeros_like(held_out.dw[:, 0])
    plain_start = start_without_actor(problem, held_out)
    plain_loss = clipped_square(mismatch(problem, held_out, plain_start, no_actor), settings.clip).item()
    model = settings.networks(problem, held_out.grid, plain_start.item(), job.noise(_WEIGHTS))
    size = sum(weight.numel() for weight in model.parameters())

    def held_out_loss(with_actor: bool = True) -> float:
        model.eval()
        z = model(held_out) if with_actor else no_actor
        loss = clipped_square(mismatch(problem, held_out, model.start(), z), settings.clip).item()
        model.train()
        return loss

    untrained = max(held_out_loss(), held_out_loss(with_actor=False))
    batches = terminal_losses(problem, model, job.steps, settings.batch, settings.clip, job.noise(_TRAINING))
    schedule, best, best_at = tenfold_cuts(settings.rate_cuts), math.inf, 0
    values: list[float] = []
    late = False
    try:
        try:
            for done, loss in train(
                model, batches, settings.iterations, job.optimizer, settings.learning_rate, schedule
            ):
                values.append(model.start().item())
                job.history.training(done, settings.iterations, loss, values[-1])
                if settings.patience is not None:
                    best, best_at = min((best, best_at), (held_out_loss(), done))
                    if done - best_at >= settings.patience:
                        break
        except OutOfTime:
            late, loss = True, math.inf
        job.history.lift_limit()
        final = {"held_out": held_out_loss(), "without_actor": held_out_loss(with_actor=False)}
        if not (math.isfinite(sum(final.values())) and min(loss, final["held_out"]) <= _DIVERGED * untrained):
            raise Divergence(f"training diverged, to a held-out loss of {final['held_out']:.3g}")
    except Divergence as cause:
        return job.solution(failure(f"{cause}. Lower the learning rate"), parameters=size)

    value, doubt = model.eval().start().item(), ""
    if late:
        doubt = f" {TIME_RAN_OUT}"
    elif _still_drifting(values, plain_loss**0.5):
        doubt = " It was still drifting when training ended: raise model.iterations."
    elif _actor_harms(final, value, plain_start.item(), plain_loss):
        doubt = " It has not converged, since having no actor fits better: raise model.iterations."
    message = f"This is the network's own read-out, and it has no error bar.{doubt}"
    spread, payoff = held_out.x.flatten(0, 2).std(0), problem.terminal(held_out.x[-1])
    scales = Scales(problem.x0, torch.where(spread > 0, spread, 1.0), model.start(), payoff.std())
    footprint = survey_footprint(problem, None, job.steps, scales.spread, job.noise(_FOOTPRINT), idle)
    estimate, actor = (
        Estimate(value, None, "inaccurate" if doubt else "ok", message),
        Actor(problem, model, scales, footprint),
    )
    return job.solution(estimate, actor, network_value=value, parameters=size, losses=final)
