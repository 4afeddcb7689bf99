"""Try a user's functions before any training, and say which one is wrong and how to mend it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from bsde_rl.errors import InputError, require_count
from bsde_rl.noise import Noise
from bsde_rl.paths.domain import room_for
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import draw
from bsde_rl.problem.agenda import Listed
from bsde_rl.problem.events import Event, Jumps
from bsde_rl.problem.problem import Problem, slopes

_STEPS = 4
_ROUNDING = 1e-4  # of a column's largest entry: far above the rounding of a sum taken in another order
_NUDGES = (1e-3, -1e-3, 1e-4, -1e-4)  # of the arguments' spread
_SMOOTH = 0.01  # the differences over all nudges agree this well where the function is smooth
_VISIBLE = 1e-8  # of the function's size: a smaller slope is rounding
_WRONG_SLOPE = 0.05
_MOST_FACES = 4096  # measuring them costs their number squared
_ON_THE_BOUNDARY = ("value", "flux")  # they need not be finite anywhere else


def _agree(first: Tensor, second: Tensor) -> bool:
    return bool(((first - second).abs() <= _ROUNDING * first.abs().amax(0)).all())


class Tried:
    """One function of a user's, called on flat batches with every check."""

    def __init__(self, name: str, function: Callable[..., Tensor], columns: tuple[int, ...], noise: Noise) -> None:
        self.name, self.function, self.columns, self.noise = name, function, columns, noise

    def refuse(self, fault: str) -> InputError:
        return InputError(f"{self.name} {fault}")

    def __call__(self, *arguments: Tensor) -> Tensor:
        rows = len(arguments[0])
        shape = (rows, *self.columns)
        copies = [argument.clone() for argument in arguments]
        try:
            result = self.function(*copies)
        except InputError as error:
            if any(argument.requires_grad for argument in arguments):
                remedy = "It must work under autograd: use torch operations, not NumPy, math or .item()."
            else:
                remedy = f"It was given shapes {', '.join(str(tuple(item.shape)) for item in arguments)}."
            raise InputError(f"{error}\n{remedy}") from error
        if not isinstance(result, Tensor) or result.shape != shape:
            found = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
            raise self.refuse(
                f"returned {found} for a batch of {rows}; it must return a tensor of shape {shape}. "
                "Note that t and y have shape (batch,): write t[:, None] to combine one with x.",
            )
        if not all(map(torch.equal, arguments, copies)):
            raise self.refuse("changes an argument in place. Write x = x + ..., not x += ....")
        return result.to(arguments[0].dtype)

    def check(self, *arguments: Tensor) -> Tensor:
        result = self(*arguments).detach()
        if not result.isfinite().all():
            raise self.refuse(
                "returned NaN or infinity at a point that paths reach. Clamp the argument of each sqrt, log "
                "and division, as in x.clamp(min=0).sqrt().",
            )
        parts = [self(*(item[part] for item in arguments)) for part in (slice(1), slice(1, None))]
        if not _agree(result, torch.cat(parts)):
            raise self.refuse(
                "mixes rows of the batch, or is random: a row's result changed with the other rows. "
                "Reduce over dim=-1 only, and take each row's own t.",
            )
        return result

    def check_slope(self, argument: str, function: Callable[[Tensor], Tensor], at: Tensor) -> None:
        """Compare autograd with differences, on the rows where the function is smooth."""
        spread = at.std(0)
        direction = self.noise.normal(*at.shape, dtype=at.dtype) * torch.where(spread > 0, spread, 1e-2 * at.abs())
        with torch.enable_grad():
            variable = at.clone().requires_grad_()
            middle = function(variable)
            automatic = (slopes(middle, variable)[0] * direction).reshape(len(at), -1).sum(1)
        try:
            differences = torch.stack([(function(at + size * direction) - middle.detach()) / size for size in _NUDGES])
        except InputError:  # the small move left the function's domain
            return
        numeric = differences.mean(0)
        smooth = (differences - numeric).abs().amax(0) < _SMOOTH * numeric.abs()
        visible = numeric.abs() > _VISIBLE * middle.abs()
        if (smooth & visible & ((automatic - numeric).abs() > _WRONG_SLOPE * numeric.abs())).sum() > 1:
            raise self.refuse(
                f"depends on {argument} in a way that autograd cannot see. Use torch operations throughout: "
                "no NumPy, .detach(), .item() or torch.tensor(...) on an argument.",
            )


def probe_rows(problem: Problem) -> int:
    """A batch as long as an axis would let a wrong broadcast pass."""
    return next(rows for rows in (61, 59, 53) if rows not in (problem.dim, problem.noise_dim))


def _tried(problem: Problem, noise: Noise, method: str, *columns: int) -> Tried:
    function = partial(problem.run, method, getattr(problem.equation, method))
    return Tried(problem.label(method), function, columns, noise)


def _tried_event(problem: Problem, noise: Noise, item: Listed[Event], name: str) -> Tried:
    label = f"{item.label}.{name}"
    function, columns = partial(problem.run, label, getattr(item.event, name)), ()
    tried = Tried(problem.label(label), function, (problem.dim,) if name in ("state", "move") else columns, noise)
    if name == "distance":
        x = problem.x0.repeat(probe_rows(problem), 1)
        found = function(_event_times(problem, item, torch.zeros_like(x[:, 0])), x)
        if isinstance(found, Tensor) and found.ndim == 2:
            require_count(f"The number of faces of {item.label}", found.shape[1], most=_MOST_FACES)
            tried.columns = (found.shape[1],)
    return tried


def _event_times(problem: Problem, item: Listed[Event], t: Tensor) -> Tensor:
    if item.dates is not None:
        t = t.new_tensor(item.dates)[torch.arange(len(t), device=t.device) % len(item.dates)]
    return problem.equation.own_time(t)


def probe_boundaries(problem: Problem) -> None:
    """Enough to tell whether x0 is inside, and what it is worth if not."""
    x = problem.x0.repeat(probe_rows(problem), 1)
    for item in (*problem.agenda.barriers, *problem.agenda.mirrors):
        for name in item.event.functions:
            tried = _tried_event(problem, Noise(problem.device, 0), item, name)
            (tried.check if name == "distance" else tried)(_event_times(problem, item, torch.zeros_like(x[:, 0])), x)


def _event_calls(problem: Problem, noise: Noise, t: Tensor, x: Tensor) -> Iterator[tuple[str, Tried, list[Tensor]]]:
    for item in problem.agenda.listed:
        for name in item.event.functions:
            arguments = [_event_times(problem, item, t).to(x), x]
            if isinstance(item.event, Jumps) and name == "move":
                arguments.append(noise.normal(len(x), item.event.mark_dim, dtype=x.dtype))
            yield name, _tried_event(problem, noise, item, name), arguments


def _events(problem: Problem, noise: Noise, t: Tensor, x: Tensor) -> None:
    for name, tried, arguments in _event_calls(problem, noise, t, x):
        if name not in _ON_THE_BOUNDARY or tried(*arguments).isfinite().all():
            tried.check(*arguments)
        if name not in ("intensity", "move"):
            weights = noise.normal(*tried.columns or (1,), dtype=x.dtype)
            tried.check_slope("x", partial(_mixed, tried, arguments[0], weights), x)


def _mixed(tried: Tried, t: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    return tried(t, x).reshape(len(x), -1) @ weights


def _forward(problem: Problem, noise: Noise) -> Tensor:
    """Check the dynamics before each of a few short steps, and return the points reached."""
    drift, diffuse, exact_step = (
        _tried(problem, noise, name, problem.dim) for name in ("drift", "diffuse", "exact_step")
    )
    rows, grid = probe_rows(problem), make_grid(problem, _STEPS)
    x = problem.x0.expand(rows, -1)
    for start, length in zip(grid.times, grid.dt, strict=False):
        t, dt = start + length * noise.uniform(rows), length / _STEPS
        dw = draw(problem, dt, rows, noise).dw[0]
        velocity, shock = drift.check(t, x), diffuse.check(t, x, dw)
        other = dw.roll(1, 0)
        if not _agree(diffuse(t, x, other - 3 * dw), diffuse(t, x, other) - 3 * shock):
            raise diffuse.refuse("is not linear in dw. Return sigma(t, x) times dw; the rest is drift.")
        if problem.steps_exactly:
            moved = exact_step.check(t, x, dt.expand(rows), dw)
        else:  # so short a step that a stiff drift stays stable
            moved = x + velocity * dt**2 / problem.horizon + shock / 2
        x = torch.lerp(x, moved, room_for(problem, t, x, moved - x))
    weights = noise.normal(problem.dim, dtype=problem.dtype)
    diffuse.check_slope("dw", lambda moved: diffuse(t, x, moved) @ weights, dw)
    return x


def _backward(problem: Problem, noise: Noise, t: Tensor, x: Tensor) -> None:
    terminal, driver = _tried(problem, noise, "terminal"), _tried(problem, noise, "driver")
    payoff = problem.terminal(x) if problem.stationary else terminal.check(x)
    if not problem.stationary:
        terminal.check_slope("x", terminal, x)
    y = (payoff + payoff.mean()) / 2
    size = (payoff.std() + 1e-3 * payoff.abs().mean()).item() or 1.0
    if not y.any():
        y = noise.uniform(len(x))
    z = noise.normal(len(x), problem.noise_dim, dtype=y.dtype) * size / (problem.horizon * problem.noise_dim) ** 0.5
    driver.check(t, x, y, z)
    driver.check_slope("y", lambda moved: driver(t, x, moved, z), y)
    driver.check_slope("z", lambda moved: driver(t, x, y, moved), z)


def _holds_foreign_constants(problem: Problem, t: Tensor, x: Tensor) -> bool:
    """Whether any function needs its tensors converted, in either float type."""
    single, x = replace(problem, dtype=torch.float32), x.float()
    z = x.new_ones(len(x), problem.noise_dim)
    single.drift(t, x)
    single.diffuse(t, x, z)
    single.driver(t, x, t, z)
    single.terminal(x)
    if single.steps_exactly:
        single.exact_step(t, x, t, z)
    for _, tried, arguments in _event_calls(single, Noise(problem.device, 0), t, x):
        tried(*arguments)
    return problem.constants.needed or single.constants.needed


def probe(problem: Problem) -> Problem:
    """Refuse functions that cannot be used as written."""
    noise = Noise(problem.device, 0)
    probe_boundaries(problem)
    x = _forward(problem, noise)
    t = problem.horizon * noise.uniform(len(x))
    _backward(problem, noise, t, x)
    _events(problem, noise, t, x)
    return replace(problem, foreign_constants=_holds_foreign_constants(problem, t, x))
