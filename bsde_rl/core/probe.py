"""Check a user's functions before any training, and say which one is wrong and how to mend it."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from bsde_rl.core.equation import Equation
from bsde_rl.core.noise import Noise
from bsde_rl.core.paths import increments, time_grid
from bsde_rl.core.problem import Problem, slopes
from bsde_rl.errors import InputError
from bsde_rl.settings import Discretization

_STEPS = 4


def _agree(first: Tensor, second: Tensor, tolerance: float = 1e-4) -> bool:
    return bool(((first - second).abs() <= tolerance * first.abs().amax(0)).all())


class _Probe:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.noise = Noise(problem.device, 0)
        # A batch as long as an axis would let a wrong broadcast pass.
        self.rows = next(rows for rows in (61, 59, 53) if rows not in (problem.dim, problem.noise_dim))

    def refuse(self, method: str, fault: str) -> InputError:
        return InputError(f"{type(self.problem.equation).__name__}.{method} {fault}")

    def call(self, method: str, *arguments: Tensor) -> Tensor:
        rows = len(arguments[0])
        shape = (rows,) if method in ("driver", "terminal") else (rows, self.problem.dim)
        copies = [argument.clone() for argument in arguments]
        try:
            result = self.problem.call(method, *copies)
        except Exception as error:
            if any(argument.requires_grad for argument in arguments):
                remedy = "It must work under autograd: use torch operations, not NumPy, math or .item()."
            else:
                remedy = f"It was given shapes {', '.join(str(tuple(item.shape)) for item in arguments)}."
            raise self.refuse(method, f"raised {type(error).__name__}: {error}\n{remedy}") from error
        if not isinstance(result, Tensor) or result.shape != shape:
            found = f"shape {tuple(result.shape)}" if isinstance(result, Tensor) else f"a {type(result).__name__}"
            raise self.refuse(
                method,
                f"returned {found} for a batch of {rows}; it must return a tensor of shape {shape}. "
                "Note that t and y have shape (batch,): write t[:, None] to combine one with x.",
            )
        if not all(map(torch.equal, arguments, copies)):
            raise self.refuse(method, "changes an argument in place. Write x = x + ..., not x += ....")
        return result.to(self.problem.dtype)

    def check(self, method: str, *arguments: Tensor) -> Tensor:
        result = self.call(method, *arguments).detach()
        if not result.isfinite().all():
            raise self.refuse(
                method,
                "returned NaN or infinity at a point that paths reach. Clamp the argument of each sqrt, log "
                "and division, as in x.clamp(min=0).sqrt().",
            )
        parts = [self.call(method, *(item[part] for item in arguments)) for part in (slice(1), slice(1, None))]
        if not _agree(result, torch.cat(parts)):
            raise self.refuse(
                method,
                "mixes rows of the batch, or is random: a row's result changed with the other rows. "
                "Reduce over dim=-1 only, and take each row's own t.",
            )
        return result

    def check_slope(self, method: str, name: str, function: Callable[[Tensor], Tensor], at: Tensor) -> None:
        """Compare autograd with differences, on the rows where the function is smooth."""
        spread = at.std(0)
        direction = self.noise.normal(*at.shape, dtype=at.dtype) * torch.where(spread > 0, spread, 1e-2 * at.abs())
        with torch.enable_grad():
            variable = at.clone().requires_grad_()
            middle = function(variable)
            automatic = (slopes(middle, variable)[0] * direction).reshape(len(at), -1).sum(1)
        try:
            differences = torch.stack(
                [(function(at + size * direction) - middle.detach()) / size for size in (1e-3, -1e-3, 1e-4, -1e-4)]
            )
        except InputError:  # the small move left the function's domain
            return
        numeric = differences.mean(0)
        smooth = (differences - numeric).abs().amax(0) < 0.01 * numeric.abs()
        visible = numeric.abs() > 1e-8 * middle.abs()
        if (smooth & visible & ((automatic - numeric).abs() > 0.05 * numeric.abs())).sum() > 1:
            raise self.refuse(
                method,
                f"depends on {name} in a way that autograd cannot see. Use torch operations throughout: "
                "no NumPy, .detach(), .item() or torch.tensor(...) on an argument.",
            )

    def forward(self) -> tuple[Tensor, Tensor]:
        """Check the dynamics along a few short steps, and return times and the points reached."""
        problem = self.problem
        x = problem.x0.expand(self.rows, -1)
        for t, dt in zip(grid := time_grid(problem, _STEPS), grid.diff(dim=0), strict=False):
            times = t + dt * self.noise.uniform(self.rows)
            dw = increments(problem, dt / _STEPS, self.rows, self.noise)[0]
            drift, shock = self.check("drift", times, x), self.check("diffuse", times, x, dw)
            other = dw.roll(1, 0)
            combined = self.call("diffuse", times, x, other - 3 * dw)
            if not _agree(combined, self.call("diffuse", times, x, other) - 3 * shock):
                raise self.refuse("diffuse", "is not linear in dw. Return sigma(t, x) times dw; the rest is drift.")
            if problem.steps_exactly:
                x = self.check("exact_step", times, x, dt.expand(self.rows) / _STEPS, dw)
            else:
                x = x + drift * (dt / _STEPS) ** 2 / problem.horizon + shock / 2
        weights = self.noise.normal(problem.dim, dtype=problem.dtype)
        self.check_slope("diffuse", "dw", lambda moved: self.call("diffuse", times, x, moved) @ weights, dw)
        return times, x

    def backward(self, t: Tensor, x: Tensor, end: Tensor) -> None:
        payoff = self.check("terminal", end)
        self.check_slope("terminal", "x", lambda moved: self.call("terminal", moved), end)
        y = (payoff + payoff.mean()) / 2
        size = (payoff.std() + 1e-3 * payoff.abs().mean()).item() or 1.0
        if not y.any():
            y = self.noise.uniform(self.rows)
        z = self.noise.normal(self.rows, self.problem.noise_dim, dtype=y.dtype)
        z *= size / (self.problem.horizon * self.problem.noise_dim) ** 0.5
        self.check("driver", t, x, y, z)
        self.check_slope("driver", "y", lambda moved: self.call("driver", t, x, moved, z), y)
        self.check_slope("driver", "z", lambda moved: self.call("driver", t, x, y, moved), z)

    def is_additive(self, t: Tensor, x: Tensor) -> bool:
        dw = self.noise.normal(len(x), self.problem.noise_dim, dtype=x.dtype)
        return _agree(self.call("diffuse", t, x, dw), self.call("diffuse", t, x.roll(1, 0), dw), 1e-6)

    def is_separable(self, t: Tensor, x: Tensor) -> bool:
        if self.problem.noise_dim == 1 or not self.is_diagonal(t, x):
            return self.problem.noise_dim == 1
        kept, one = self.noise.uniform(*x.shape) < 0.5, torch.ones_like(x)
        before, after = (self.call("diffuse", t, points, one) for points in (x, torch.where(kept, x, x.roll(1, 0))))
        return _agree(before * kept, after * kept, 1e-6)

    def is_diagonal(self, t: Tensor, x: Tensor) -> bool:
        if self.problem.dim != self.problem.noise_dim:
            return False
        dw = self.noise.normal(*x.shape, dtype=x.dtype)
        return _agree(self.call("diffuse", t, x, dw), self.call("diffuse", t, x, torch.ones_like(x)) * dw, 1e-6)


def _probe(problem: Problem) -> Problem:
    """Refuse an equation that cannot be solved as written; otherwise note the shortcuts that it allows."""
    checks = _Probe(problem)
    t, x = checks.forward()
    t = problem.horizon * checks.noise.uniform(len(t))
    checks.backward(t, x, x)
    single = _Probe(replace(problem, dtype=torch.float32))
    t32, x32 = t.float(), x.float()
    z32 = x32.new_ones(len(x), problem.noise_dim)
    for method, *arguments in (("drift", t32, x32), ("diffuse", t32, x32, z32), ("driver", t32, x32, t32, z32)):
        single.problem.call(method, *arguments)
    single.problem.call("terminal", x32)
    if problem.steps_exactly:
        single.problem.call("exact_step", t32, x32, t32, z32)
    foreign = problem.constants.needed or single.problem.constants.needed
    return replace(
        problem,
        diagonal=checks.is_diagonal(t, x),
        additive=checks.is_additive(t, x),
        separable=checks.is_separable(t, x),
        foreign_constants=foreign,
    )


def _device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name == "cpu" or (kind == "cuda" and (index or "0").isdigit() and int(index or 0) < torch.cuda.device_count()):
        return torch.empty(0, device=name).device
    choices = ["auto", "cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    raise InputError(f"device={name} is not available. This machine offers {', '.join(choices)}.")


def prepare(equation: Equation, discretization: Discretization, device: str) -> Problem:
    """A checked problem in float64."""
    if not isinstance(equation, Equation):
        raise InputError(f"Expected an instance of a subclass of bsde_rl.Equation, not {equation!r}.")
    if not all(hasattr(equation, name) for name in ("x0", "horizon", "noise_dim")):
        raise InputError(f"{type(equation).__name__}.__init__ must call super().__init__(x0=..., horizon=...).")
    with torch.no_grad():
        return _probe(Problem(equation, discretization, _device(str(device))))
