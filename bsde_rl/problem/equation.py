"""The class that users subclass."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from bsde_rl.errors import MOST_DIMENSIONS, InputError, require_count, require_number
from bsde_rl.problem.arrays import as_float64
from bsde_rl.problem.events import Event, require_events

_FORWARD = ("drift", "diffuse")
_ANSWERS = ("exact", "reference", "published_reference")


def _depth(cls: type, method: str) -> int:
    """How far up the classes, mixins included, this method is defined."""
    return next(depth for depth, parent in enumerate(cls.__mro__) if method in vars(parent))


class Equation:
    """u_t + drift . grad u + 1/2 tr(sigma sigma' Hess u) + driver(t, x, u, sigma' grad u) = 0, u(T, .) = terminal.

    `t`, `dt` and `y` have shape (batch,), `x` is (batch, d), `z` and `dw` are (batch, noise_dim).
    Each row of a result may depend on the same row of the arguments only. With `horizon=math.inf` the problem is
    stationary: no function may depend on t, and there is no `terminal`.
    """

    steps: int = 20  # the default number of time steps in training
    written_as: ClassVar[dict[str, str]] = {}  # where users of a subclass write a method under another name
    events: Sequence[Event] = ()

    def __init__(
        self, x0: Tensor | Sequence[float], horizon: float, noise_dim: int | None = None, events: Sequence[Event] = ()
    ) -> None:
        self.x0 = torch.atleast_1d(as_float64("x0", x0))
        if self.x0.ndim != 1 or not self.x0.isfinite().all():
            raise InputError(f"x0 must be a vector of finite numbers; it has shape {tuple(self.x0.shape)}.")
        require_count("d, the length of x0,", len(self.x0), most=MOST_DIMENSIONS)
        if horizon != math.inf:
            require_number("horizon", horizon.item() if isinstance(horizon, Tensor) else horizon, above=0)
        self.horizon = float(horizon)
        self.noise_dim = len(self.x0) if noise_dim is None else noise_dim
        require_count("noise_dim", self.noise_dim, most=MOST_DIMENSIONS)
        if events:
            require_events(events)
            self.events = events

    def __init_subclass__(cls) -> None:
        """A subclass that changes the equation does not inherit the answers to its parent's."""
        whole = [cls.written_as.get(method, method) for method in (*_FORWARD, "driver", "terminal")]
        for answer, sources in ({"exact_step": _FORWARD} | dict.fromkeys(_ANSWERS, whole)).items():
            if min(_depth(cls, source) for source in sources) < _depth(cls, answer):
                setattr(cls, answer, getattr(Equation, answer))

    def drift(self, t: Tensor, x: Tensor) -> Tensor:
        return torch.zeros_like(x)

    def diffuse(self, t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        """sigma(t, x) times dw."""
        raise NotImplementedError("define diffuse(t, x, dw), which returns sigma(t, x) times dw")

    def driver(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        raise NotImplementedError("define driver(t, x, y, z); return torch.zeros_like(y) if there is none")

    def terminal(self, x: Tensor) -> Tensor:
        raise NotImplementedError("define terminal(x), which returns u(T, x)")

    def own_time(self, t: Tensor) -> Tensor:
        """The time as the user counts it, from the solver's, and back again."""
        return t

    def exact_step(self, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        """Optional: the state after dt, given the Brownian increment dw. It saves work where sigma is full."""
        raise NotImplementedError

    def exact(self, t: Tensor, x: Tensor) -> Tensor | None:
        """Optional: u(t, x), differentiable in x. Only reports read it, never a solver."""
        return None

    def reference(self) -> float | None:
        """Optional: u(0, x0) for these very parameters. Only reports read it, never a solver."""
        exact = self.exact(self.own_time(self.x0.new_zeros(1)), self.x0[None])
        return None if exact is None else exact.item()

    def published_reference(self) -> float | None:
        """The value that the literature scores against, where it differs from the right one."""
        return None


def defines(equation: Equation, method: str) -> bool:
    """Whether the equation replaces the base class's version of an optional method."""
    return getattr(getattr(equation, method), "__func__", None) is not getattr(Equation, method)


def has_exact_step(equation: Equation) -> bool:
    """Dynamics that were assigned to the instance outdate its class's exact step, as a subclass's do."""
    assigned = vars(equation)
    outdated = "exact_step" not in assigned and any(method in assigned for method in _FORWARD)
    return defines(equation, "exact_step") and not outdated
