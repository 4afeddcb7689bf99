"""A PDE in its textbook form, which runs forwards from an initial condition."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from bsde_rl.errors import InputError
from bsde_rl.problem.arrays import as_float64
from bsde_rl.problem.equation import Equation
from bsde_rl.problem.events import Event

_SYMMETRY = 1e-6  # float32's rounding


class InitialValue(Equation):
    """u_t = modulation(t, x) tr(D Hess u) + velocity(t, x) . grad u + source(t, x, u, grad u), u(0, .) = initial.

    The value is u(horizon, x0). The diffusivity D is a positive number, one for each coordinate, or a positive
    definite matrix. Every t that you give or get, in a solution's methods and in `exact` too, runs forwards.
    """

    written_as: ClassVar[dict[str, str]] = {
        "drift": "velocity",
        "diffuse": "modulation",
        "driver": "source",
        "terminal": "initial",
    }

    def __init__(
        self, x0: Tensor | Sequence[float], horizon: float, diffusivity: Any = 1.0, events: Sequence[Event] = ()
    ) -> None:
        super().__init__(x0, horizon, events=events)
        self.diffusivity = diffusivity

    @property
    def diffusivity(self) -> Tensor:
        return self._diffusivity.clone()

    @diffusivity.setter
    def diffusivity(self, numbers: Any) -> None:
        given, dim = as_float64("diffusivity", numbers), len(self.x0)
        if given.shape not in ((), (dim,), (dim, dim)):
            raise InputError(f"diffusivity must be a number, {dim} numbers or a {dim} x {dim} matrix.")
        if given.ndim == 2:
            sigma, fault = torch.linalg.cholesky_ex(2 * given)
            valid = not fault and (given - given.T).abs().max() <= _SYMMETRY * given.abs().max()
        else:
            sigma, valid = (2 * given).sqrt(), (given > 0).all()
        if not (valid and given.isfinite().all()):
            raise InputError(
                "diffusivity must be positive, or symmetric and positive definite. Where a direction has no "
                "diffusion, subclass Equation instead."
            )
        self._diffusivity, self._sigma = given, sigma  # sigma sigma' / 2 = D
        self._inverse = sigma.inverse() if given.ndim == 2 else 1 / sigma

    def initial(self, x: Tensor) -> Tensor:
        raise NotImplementedError("define initial(x), which returns u(0, x)")

    def source(self, t: Tensor, x: Tensor, u: Tensor, gradient: Tensor) -> Tensor:
        return torch.zeros_like(u)

    def velocity(self, t: Tensor, x: Tensor) -> Tensor:
        """Optional. This term could be part of the source, but is solved faster here."""
        return torch.zeros_like(x)

    def modulation(self, t: Tensor, x: Tensor) -> Tensor:
        """Optional: a positive factor on the diffusivity, of shape (batch,)."""
        return torch.ones_like(t)

    def own_time(self, t: Tensor) -> Tensor:
        return t if math.isinf(self.horizon) else self.horizon - t

    def drift(self, t: Tensor, x: Tensor) -> Tensor:
        return self.velocity(self.own_time(t), x)

    def diffuse(self, t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        shock = dw @ self._sigma.T if self._sigma.ndim == 2 else dw * self._sigma
        return shock * self.modulation(self.own_time(t), x).sqrt()[:, None]

    def driver(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        t = self.own_time(t)
        gradient = z @ self._inverse if self._inverse.ndim == 2 else z * self._inverse
        return self.source(t, x, y, gradient * self.modulation(t, x).rsqrt()[:, None])

    def terminal(self, x: Tensor) -> Tensor:
        return self.initial(x)
