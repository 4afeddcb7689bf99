"""The one entry point."""

import os
from os import PathLike
from pathlib import Path

import torch

from bsde_rl.core.equation import Equation
from bsde_rl.core.probe import prepare
from bsde_rl.core.problem import Problem
from bsde_rl.core.region import Box
from bsde_rl.core.threads import limited_threads
from bsde_rl.errors import MOST_STEPS, InputError, require_count, require_number
from bsde_rl.history import History, Observer
from bsde_rl.settings import (
    DEVICE,
    SEED,
    TOLERANCE,
    ActorCritic,
    DeepBSDE,
    Discretization,
    Model,
    Optimizer,
    PublishedModel,
)
from bsde_rl.solution import Solution
from bsde_rl.solvers.job import Job
from bsde_rl.solvers.published import solve_published
from bsde_rl.solvers.tuned import solve_tuned


def _require_memory(problem: Problem, model: Model, steps: int) -> None:
    size = max(problem.dim, problem.noise_dim)
    floats = 30 * model.batch * steps * (size + 64)
    if isinstance(model, PublishedModel):  # weights, gradients and Adam's two moments
        floats += 16 * (size + 10) ** 2 * (steps if isinstance(model, DeepBSDE) else 2)
    if problem.device.type == "cuda":
        memory = torch.cuda.get_device_properties(problem.device).total_memory
    else:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if 4 * floats > memory:
        raise InputError(
            f"{model.name} with d = {problem.dim:,}, N = {steps:,} and a batch of {model.batch} needs about "
            f"{4 * floats / 1e9:,.0f} GB of memory, but there are {memory / 1e9:,.0f} GB. Lower d, N or model.batch."
        )


def solve(
    equation: Equation,
    *,
    seed: int = SEED,
    tolerance: float = TOLERANCE,
    region: Box | None = None,
    steps: int | None = None,
    model: Model | None = None,
    optimizer: Optimizer | None = None,
    discretization: Discretization | None = None,
    device: str = DEVICE,
    checkpoint: str | PathLike[str] | None = None,
    keep_checkpoint: bool = False,
    observer: Observer | None = None,
) -> Solution:
    """Solve for u(0, x0), or over a whole region.

    `tolerance` is the wanted half-width of the 95% interval, relative to the value. `steps` is N, by default the
    equation's. The model brings its own optimiser and discretisation. `checkpoint` names a file from which the
    tuned model resumes. It is deleted at the end, unless `keep_checkpoint` is set or the result is inaccurate, when a
    larger budget can go on from it. `observer` receives each event of the history as it happens.
    """
    history = History(observer)
    model = model or ActorCritic()
    require_count("seed", seed, least=0, most=2**63)
    require_number("tolerance", tolerance, above=0, below=1)
    with torch.inference_mode(False), torch.no_grad():
        problem = prepare(equation, discretization or model.discretization, device)
        steps = equation.steps if steps is None else steps
        require_count("N, the number of time steps,", steps, most=MOST_STEPS)
        _require_memory(problem, model, steps)
        job = Job(problem, int(steps), optimizer or model.optimizer, int(seed), history)
        if isinstance(model, ActorCritic):
            region = region and region.in_dimension(problem.dim)
            with limited_threads(problem):
                solution = solve_tuned(job, model, float(tolerance), region, Path(checkpoint) if checkpoint else None)
        elif isinstance(model, PublishedModel) and region is None:
            solution = solve_published(job, model)
        else:
            raise InputError("model must be ActorCritic(...) or, with no region, ActorCriticPaper or DeepBSDE.")
    if checkpoint and not keep_checkpoint and solution.status != "inaccurate":
        Path(checkpoint).unlink(missing_ok=True)
    solution.seconds, solution.history = history.seconds, history.events
    return solution
