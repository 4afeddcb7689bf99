"""From a user's equation to a checked problem."""

from dataclasses import replace

import torch

from bsde_rl.checks.counting import with_costs
from bsde_rl.checks.events import ended_at_once, find_gains_only, measure_events, with_start
from bsde_rl.checks.exact_step import check_exact_step
from bsde_rl.checks.lifetime import find_span
from bsde_rl.checks.machine import named_device
from bsde_rl.checks.probe import probe
from bsde_rl.checks.roughness import find_roughness
from bsde_rl.checks.scouts import PLAIN, WIDE, scout, together
from bsde_rl.checks.structure import find_structure
from bsde_rl.checks.timing import find_timing
from bsde_rl.errors import InputError
from bsde_rl.isolation import isolated
from bsde_rl.noise import Noise
from bsde_rl.problem.agenda import read_agenda
from bsde_rl.problem.equation import Equation
from bsde_rl.problem.problem import Problem
from bsde_rl.problem.region import Box
from bsde_rl.settings import Discretization

_FOR_ROUGHNESS = 1.5  # times as wide as real paths. A jump that these miss is met too rarely to set the order.
_STEPS_FOR_EVENTS = 8


def bind(equation: Equation, discretization: Discretization, device: str) -> Problem:
    """A problem in float64 whose functions have not been called yet."""
    if not isinstance(equation, Equation):
        raise InputError(f"Expected an instance of a subclass of bsde_rl.Equation, not {equation!r}.")
    if not all(hasattr(equation, name) for name in ("x0", "horizon", "noise_dim")):
        raise InputError(f"{type(equation).__name__}.__init__ must call super().__init__(x0=..., horizon=...).")
    agenda = read_agenda(equation)
    inner = tuple(date for date in agenda.dates if 0 < date < equation.horizon)
    return Problem(equation, discretization, named_device(str(device)), breakpoints=inner, agenda=agenda)


@isolated()
def check(problem: Problem, region: Box | None = None) -> Problem:
    """Refuse an equation that cannot be solved as written; otherwise note the shortcuts that it allows."""
    problem, noise = probe(problem), Noise(problem.device, 2)
    if problem.agenda:
        ended_at_once(problem, may_end=False)
        problem = with_start(problem)
    if problem.stationary:
        problem = find_span(problem, noise)
    if problem.agenda:
        problem = measure_events(problem, together(scout(problem, region, noise, PLAIN), _STEPS_FOR_EVENTS), noise)
    if problem.agenda.exercises:
        problem = find_gains_only(problem, together(scout(problem, region, noise, PLAIN, WIDE), _STEPS_FOR_EVENTS))
    problem = find_timing(problem, together(scout(problem, region, noise, PLAIN)), noise)
    if problem.steps_exactly:
        check_exact_step(problem, scout(problem, region, noise, PLAIN, WIDE), noise)
    problem = find_structure(problem, scout(problem, region, noise, PLAIN, WIDE), noise)
    problem = find_roughness(problem, together(scout(problem, region, noise, PLAIN, _FOR_ROUGHNESS)), noise)
    return with_costs(problem)


def prepare(equation: Equation, discretization: Discretization, device: str = "cpu") -> Problem:
    return check(bind(equation, discretization, device))


def moved(problem: Problem, device: torch.device) -> Problem:
    return problem if device == problem.device else replace(problem, device=device, foreign_constants=True)
