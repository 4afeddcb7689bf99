"""An equation made ready for computing: one float type, one device, and what was found of its structure.

Its methods take flat batches, as the equation's do, or groups of points that share a time: then `t` and `dt` are
float64 of shape (groups,), `x` is (groups, rows, d) and `y` is (groups, rows). Times stay float64 so that short
steps near T keep their length.
"""

import copy
import math
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bsde_rl.errors import InputError
from bsde_rl.problem.agenda import Agenda, Listed
from bsde_rl.problem.calendar import Calendar
from bsde_rl.problem.constants import MatchConstants
from bsde_rl.problem.cost import FREE, Cost
from bsde_rl.problem.equation import Equation, defines, has_exact_step
from bsde_rl.settings import Discretization

_INSIDE = 4 * torch.finfo(torch.float32).eps  # of the horizon: clear of how a function rounds its own jumps
_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parent)


def slopes(output: Tensor, *inputs: Tensor, differentiable: bool = False) -> list[Tensor]:
    """Row-wise derivatives. Zero stands in where there is no dependence or no finite slope, as for |z| at 0."""
    if torch.is_inference_mode_enabled():
        raise RuntimeError("No graph is recorded in inference mode: this entry must run inside isolated().")
    if not output.requires_grad:
        return [torch.zeros_like(item) for item in inputs]
    found = torch.autograd.grad(output.sum(), inputs, create_graph=differentiable, materialize_grads=True)
    return [slope.nan_to_num(0.0, 0.0, 0.0) for slope in found]


def blame(name: str, error: Exception) -> InputError:
    """An exception in a user's function, with the last line outside torch that it passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not any(Path(frame.filename).is_relative_to(home) for home in _LIBRARIES)]
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    return InputError(f"{name} raised {type(error).__name__}: {error}{place}")


class Structure(NamedTuple):
    """Shortcuts that sigma allows. The default allows none, and is always right."""

    diagonal: bool = False  # sigma is diagonal, so it is its own transpose
    additive: bool = False  # sigma does not depend on x
    separable: bool = False  # there is one noise, or each coordinate has its own and sigma_i depends on x_i alone
    proportional: bool = False  # row i of sigma and of the drift is x_i times a function of time
    steady: bool = False  # and in sigma, that function is constant


class Linearisation(NamedTuple):
    driver: Tensor
    growth: Tensor  # f_y: minus the rate of discount
    tilt: Tensor  # f_z: the drift that the best action gives the noise


@dataclass
class Problem:
    equation: Equation
    discretization: Discretization
    device: torch.device
    dtype: torch.dtype = torch.float64
    structure: Structure = field(default_factory=Structure)
    breakpoints: tuple[float, ...] = ()  # rising times within (0, T) that every grid holds, the dates among them
    life: float = 1.0  # there, the mean time at which a path earns what it does
    bends: tuple[float, ...] = ()  # those of them at which nothing jumps
    calendar: Calendar | None = None
    agenda: Agenda = field(default_factory=Agenda)
    start: Tensor | None = None  # x0 after the events of t = 0, if they move it
    span: float = 1.0  # in a stationary problem, the time for which paths are followed: it stands as the horizon
    walls: tuple[int, ...] = ()  # coordinates that reach zero, where their noise vanishes like a square root
    slow: bool = False  # the drift or sigma is so rough in x that the time step's bias may be of order 1/2
    irregular: bool = False  # on a fixed grid the bias may be erratic, as when paths cross a jump at one time
    walking_cost: Cost = FREE  # of the user's functions in a step of the scheme and the driver's linearisation
    reading_cost: Cost = FREE  # of those that a critic calls besides
    pulse: Callable[[], None] | None = None  # called before each of the user's functions, during a solve
    foreign_constants: bool = True  # False skips MatchConstants, which costs some microseconds an operation

    def __post_init__(self) -> None:
        self.origin = self.equation.x0.to(self.device, self.dtype, copy=True)  # where the value is asked for
        self.x0 = self.origin if self.start is None else self.start.to(self.origin)
        self.dim, self.noise_dim = len(self.x0), self.equation.noise_dim
        self.stationary = math.isinf(self.equation.horizon)
        self.horizon = self.span if self.stationary else self.equation.horizon
        self.size = max(self.dim, self.noise_dim)
        self.name = type(self.equation).__name__
        self.constants = MatchConstants(self.dtype, self.x0.device)
        self.steps_exactly = not self.discretization.euler and has_exact_step(self.equation)
        self.drifts = defines(self.equation, "drift")
        self.changes = sorted(set(self.breakpoints) - set(self.bends))  # times at which a function or u may jump
        chances = {time for time in self.agenda.chances if 0 < time < self.horizon}
        self.fixed_times, self.jump_times = sorted(chances | set(self.breakpoints)), sorted(chances | set(self.changes))
        edges = torch.tensor([0, *self.changes, self.horizon], dtype=torch.float64, device=self.device)
        self._pieces = edges[1:-1], edges[:-1] + _INSIDE * self.horizon, edges[1:] - _INSIDE * self.horizon

    def precise(self) -> "Problem":
        """In float64 and with no shortcut, for points and functions that no check has seen."""
        return replace(self, dtype=torch.float64, structure=Structure(), foreign_constants=True)

    def snapshot(self) -> "Problem":
        """With its own copy of the equation, which the user may go on to change."""
        equation = copy.copy(self.equation)
        return replace(self, equation=equation, agenda=self.agenda.moved_to(self.equation, equation), pulse=None)

    def uneventful(self) -> "Problem":
        """The diffusion alone."""
        return replace(self, agenda=Agenda()) if self.agenda else self

    def label(self, method: str) -> str:
        return f"{self.name}.{self.equation.written_as.get(method, method)}"

    def run(self, name: str, function: Callable[..., Any], *arguments: Tensor) -> Any:
        """One of the equation's functions on flat batches, as the user wrote it."""
        if self.pulse is not None:
            self.pulse()
        try:
            if not self.foreign_constants:
                return function(*arguments)
            with self.constants:
                return function(*arguments)
        except Exception as error:
            raise blame(self.label(name), error) from error

    def flatten(self, x: Tensor, *arguments: Tensor) -> list[Tensor]:
        """These arguments with one row for each of the points x."""
        if x.ndim == 2:
            return [item.to(self.dtype) for item in arguments]
        return [self._by_point(item, x) if item.ndim == 1 else item.flatten(0, 1) for item in arguments]

    def _by_point(self, by_group: Tensor, x: Tensor) -> Tensor:
        return by_group.view(-1, 1).expand(x.shape[:2]).to(self.dtype, copy=True).view(-1)

    def _apply(self, name: str, function: Callable[..., Any], x: Tensor, *arguments: Tensor) -> Tensor:
        result: Tensor = self.run(name, function, *self.flatten(x, *arguments)).to(self.dtype)
        return result.reshape(*x.shape[:-1], *result.shape[1:])

    def _inside(self, t: Tensor) -> Tensor:
        """A step that starts on a jump must see what follows it, whether the user wrote < or <=."""
        if not self.breakpoints:
            return t
        breakpoints, first, last = self._pieces
        piece = torch.bucketize(t.double().contiguous(), breakpoints, right=True)
        return t.clamp(first[piece], last[piece])

    def drift(self, t: Tensor, x: Tensor) -> Tensor:
        return self._apply("drift", self.equation.drift, x, self._inside(t), x)

    def diffuse(self, t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        return self._apply("diffuse", self.equation.diffuse, x, self._inside(t), x, dw)

    def driver(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return self._apply("driver", self.equation.driver, x, self._inside(t), x, y, z)

    def just_before(self, t: Tensor) -> Tensor:
        return (t - _INSIDE * self.horizon).clamp(min=0) if self.changes else t

    def just_after(self, t: Tensor) -> Tensor:
        """Once the events of a date are over."""
        return self._inside(t) if self.agenda.dated else t

    def ask(self, item: Listed[Any], name: str, t: Tensor, x: Tensor, *more: Tensor) -> Tensor:
        """One of an event's functions. That of a dated one gets the date itself."""
        t = self.equation.own_time(self._inside(t) if item.dates is None else t)
        return self._apply(f"{item.label}.{name}", getattr(item.event, name), x, t, x, *more)

    def terminal(self, x: Tensor) -> Tensor:
        if self.stationary:
            return torch.zeros_like(x[..., 0])
        return self._apply("terminal", self.equation.terminal, x, x)

    def exact_step(self, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        return self._apply("exact_step", self.equation.exact_step, x, self._inside(t), x, dt, dw)

    def column(self, t: Tensor) -> Tensor:
        """A number for each group, shaped to multiply (groups, rows, d)."""
        return t.to(self.dtype)[..., None, None]

    def pull_back(self, t: Tensor, x: Tensor, gradient: Tensor) -> Tensor:
        """sigma' times a gradient, differentiable in the gradient."""
        if self.structure.diagonal:
            return self.diffuse(t, x, gradient)
        differentiable = gradient.requires_grad
        with torch.enable_grad():
            dw = x.new_zeros(*x.shape[:-1], self.noise_dim, requires_grad=True)
            work = (self.diffuse(t, x, dw) * gradient).sum()
            if not work.requires_grad:
                return dw.detach()
            return torch.autograd.grad(work, dw, create_graph=differentiable, materialize_grads=True)[0]

    @cached_property
    def log_variances(self) -> Tensor:
        """Of each coordinate in a unit of time, where sigma is proportional and steady."""
        units = torch.eye(self.noise_dim, device=self.device, dtype=self.dtype)
        return (self.diffuse(units[:, 0] * 0, self.x0.expand(len(units), -1), units) / self.x0).square().sum(0)

    def payoff(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """g and its gradient, as features: zero where they are not finite."""
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            payoff = self.terminal(x)
            return payoff.detach().nan_to_num(0.0, 0.0, 0.0), slopes(payoff, x)[0]

    def linearise(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Linearisation:
        """The driver and its derivatives in y and z, all detached."""
        with torch.enable_grad():
            y, z = y.detach().requires_grad_(), z.detach().requires_grad_()
            driver = self.driver(t, x, y, z)
            growth, tilt = slopes(driver, y, z)
        return Linearisation(driver.detach(), growth, tilt)
