"""The entry points."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bsde_rl.checks.event_probe import probe_boundaries
from bsde_rl.checks.events import ended_at_once
from bsde_rl.checks.lifetime import span_for
from bsde_rl.checks.machine import faster_device, keep_freed_memory, limited_threads, memory_limit
from bsde_rl.checks.prepare import bind, check, moved
from bsde_rl.equations import rebuild
from bsde_rl.errors import MOST_STEPS, InputError, OutOfTime, require_count, require_number
from bsde_rl.history import History, Observer
from bsde_rl.isolation import isolated
from bsde_rl.methods import ActorCritic, Method
from bsde_rl.methods.actor_critic.certifying import Certify
from bsde_rl.methods.actor_critic.surface import unpack_surface
from bsde_rl.methods.job import Job
from bsde_rl.methods.method import STATIONARY
from bsde_rl.problem.equation import Equation
from bsde_rl.problem.problem import Problem
from bsde_rl.problem.region import Box
from bsde_rl.sampling.estimate import Estimate, Tolerance, failure
from bsde_rl.settings import BUDGET, DEVICE, SEED, TOLERANCE, Discretization, Optimizer
from bsde_rl.solution import Solution
from bsde_rl.storage import read_solution


def _require_kind(name: str, given: object, kind: type, example: str) -> None:
    if given is not None and not isinstance(given, kind):
        raise InputError(f"{name} must be a value such as bsde_rl.{example}, not {given!r}.")


def _prepared(problem: Problem, model: Method, steps: int, region: Box | None, device: str) -> Problem:
    """Checked, and on its device. A job too large is refused before any of its functions is called."""
    needed, limit = model.memory(problem.size, steps + len(problem.agenda.dates) // 4), memory_limit(problem.device)
    if needed > limit:
        raise InputError(
            f"{model.name} with d = {problem.dim:,} and N = {steps:,} needs about {needed / 1e9:,.1f} GB of memory, "
            f"but {limit / 1e9:,.1f} GB may be used here. Lower d, N or model.batch."
        )
    problem = check(problem, region)
    if device == "auto":
        return moved(problem, faster_device(problem, model.batch_numbers(problem.size, steps), needed))
    return problem


def _solved(model: Method, job: Job, device: str) -> Solution:
    probe_boundaries(job.problem)
    if ended := ended_at_once(job.problem, may_end=job.region is None):
        return job.solution(Estimate(ended[0], 0.0, message=ended[1]))
    problem = _prepared(job.problem, model, job.steps, job.region, device)
    return model.solve(replace(job, problem=span_for(problem, job.tolerance.relative)))


def _checkpoint_file(name: str | PathLike[str]) -> Path:
    path = Path(name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot keep the checkpoint {path}: {error.strerror}.") from error
    if path.is_dir():
        raise InputError(f"checkpoint must name a file, but {path} is a folder.")
    return path


@isolated()
def solve(
    equation: Equation,
    *,
    seed: int = SEED,
    tolerance: float = TOLERANCE,
    absolute_tolerance: float | None = None,
    time_limit: float | None = None,
    initial: Solution | None = None,
    region: Box | None = None,
    steps: int | None = None,
    model: Method | None = None,
    optimizer: Optimizer | None = None,
    discretization: Discretization | None = None,
    device: str = DEVICE,
    checkpoint: str | PathLike[str] | None = None,
    keep_checkpoint: bool = False,
    observer: Observer | None = None,
) -> Solution:
    """Solve for u(0, x0), or over a whole region.

    `tolerance` is the wanted half-width of the 95% interval, relative to the value; meeting
    `absolute_tolerance` does as well. After `time_limit` seconds the best interval so far is returned. `initial` is an
    earlier solution whose network training starts from. `steps` is N, by default the
    equation's. The model brings its own optimiser and discretisation. `checkpoint` names a file from which the
    tuned model resumes. It is deleted at the end, unless `keep_checkpoint` is set or the result is inaccurate, when a
    larger budget can go on from it. `observer` receives each event of the history as it happens.
    """
    if time_limit is not None:
        require_number("time_limit", time_limit, above=0)
    history = History(observer, math.inf if time_limit is None else float(time_limit))
    _require_kind("initial", initial, Solution, "solve(...)")
    _require_kind("model", model, Method, "ActorCritic() or bsde_rl.DeepBSDE()")
    _require_kind("region", region, Box, "Box(lower, upper)")
    _require_kind("optimizer", optimizer, Optimizer, "Adam()")
    _require_kind("discretization", discretization, Discretization, "Discretization(euler=True)")
    require_count("seed", seed, least=0, most=2**63)
    model, wanted = model or ActorCritic(), Tolerance(tolerance, absolute_tolerance or 0.0)
    problem = bind(equation, discretization or model.discretization, device)
    options = {"region": region is not None, "initial": initial is not None, STATIONARY: problem.stationary}
    for option, given in (options | {item.kind: True for item in problem.agenda.listed}).items():
        if given and option not in model.supports:
            raise InputError(f"model={model.name} takes no {option}. The default, actor_critic, does.")
    steps = equation.steps if steps is None else steps
    require_count("N, the number of time steps,", steps, most=MOST_STEPS)
    region = region and region.in_dimension(problem.dim)
    file = _checkpoint_file(checkpoint) if checkpoint else None
    job = Job(problem, int(steps), wanted, int(seed), history, optimizer or model.optimizer, region, file, initial)

    keep_freed_memory()
    with limited_threads(problem) if model.small_operations else nullcontext():
        threads = torch.get_num_threads()
        try:
            solution = _solved(model, replace(job, problem=replace(problem, pulse=history.pulse)), device)
        except OutOfTime:
            solution = job.solution(failure("the time limit came before any estimate. Raise time_limit"))
    if not isinstance(solution, Solution):
        raise InputError(f"{type(model).__name__}.solve must return job.solution(estimate), not {solution!r}.")
    if (
        file
        and "checkpoint" in model.supports
        and not (keep_checkpoint or solution.status == "inaccurate" or history.seconds_left < 0)
    ):
        file.unlink(missing_ok=True)
    diagnostics = replace(solution.diagnostics, seconds=history.seconds, threads=threads, history=history.events)
    return replace(solution, diagnostics=diagnostics)


def certify(
    equation: Equation, u: Callable[[Tensor, Tensor], Tensor], *, budget: float = BUDGET, **options: Any
) -> Solution:
    """Correct any differentiable u(t, x) and give it an error bar, with no training. The options are `solve`'s."""
    return solve(equation, model=Certify(u, budget), **options)


@isolated()
def load(
    folder: str | PathLike[str], equation: Equation | None = None, device: str = DEVICE, network: Any = None
) -> Solution:
    """Open a saved solution or a run folder. No code is saved, so pass your own equation, and your own network."""
    stored = read_solution(Path(folder))
    equation = rebuild(**stored.content["equation"]) if equation is None else equation
    problem = bind(equation, Discretization(**stored.content["discretization"]), device)
    problem = _prepared(problem, ActorCritic(), 1, None, device)
    surface = unpack_surface(problem, stored.content, stored.tensors, network)
    return Solution(stored.estimate, stored.diagnostics, surface.problem, surface)
