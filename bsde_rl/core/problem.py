"""An equation made ready for computing: one float type, one device, one rule for time steps.

Solvers hold points in groups that share a time: `t` and `dt` are float64 of shape (groups,), `x` is
(groups, rows, d) and `y` is (groups, rows). Times stay float64 so that short steps near T keep their length.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from bsde_rl.core.constants import MatchConstants
from bsde_rl.core.equation import Equation, defines
from bsde_rl.settings import Discretization


def slopes(output: Tensor, *inputs: Tensor) -> list[Tensor]:
    """Row-wise derivatives. Zero stands in where there is no dependence or no finite slope, as for |z| at 0."""
    if not output.requires_grad:
        return [torch.zeros_like(item) for item in inputs]
    found = torch.autograd.grad(output.sum(), inputs, materialize_grads=True)
    return [slope.nan_to_num(0.0, 0.0, 0.0) for slope in found]


@dataclass
class Problem:
    equation: Equation
    discretization: Discretization
    device: torch.device
    dtype: torch.dtype = torch.float64
    diagonal: bool = False  # sigma is diagonal, so it is its own transpose
    additive: bool = False  # sigma does not depend on x
    separable: bool = False  # there is one noise, or each coordinate has its own and sigma_i depends on x_i alone
    foreign_constants: bool = True  # False skips MatchConstants, which costs some microseconds an operation
    constants: MatchConstants = field(init=False)

    def __post_init__(self) -> None:
        self.x0 = self.equation.x0.to(self.device, self.dtype)
        self.dim, self.noise_dim, self.horizon = len(self.x0), self.equation.noise_dim, self.equation.horizon
        self.constants = MatchConstants(self.dtype, self.x0.device)
        self.steps_exactly = not self.discretization.euler and defines(self.equation, "exact_step")
        self._drifts = defines(self.equation, "drift")

    def extrapolate(self, fine: Tensor, coarse: Tensor) -> Tensor:
        """Cancel the leading bias of the time step, from the same quantity on a grid and on one half as fine."""
        second_order = self.steps_exactly or ((self.additive or self.separable) and not self.discretization.euler)
        return fine + (fine - coarse) / (3 if second_order else 1)

    def call(self, method: str, *arguments: Tensor) -> Any:
        """One of the equation's methods on flat batches, as the user wrote it."""
        if not self.foreign_constants:
            return getattr(self.equation, method)(*arguments)
        with self.constants:
            return getattr(self.equation, method)(*arguments)

    def grouped(self, method: str, *arguments: Tensor) -> Tensor:
        """One of the equation's methods on grouped points."""
        shape = next(item.shape[:2] for item in arguments if item.ndim == 3)
        flat = [
            (item.to(self.dtype)[:, None].expand(shape).contiguous() if item.ndim == 1 else item).flatten(0, 1)
            for item in arguments
        ]
        result: Tensor = self.call(method, *flat).to(self.dtype)
        return result.reshape(*shape, *result.shape[1:])

    def column(self, t: Tensor) -> Tensor:
        """A number for each group, shaped to multiply (groups, rows, d)."""
        return t.to(self.dtype)[..., None, None]

    def step(self, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor, tilt: Tensor | None = None) -> Tensor:
        """The next state. A tilt gives the noise that drift, which is how paths follow a policy."""
        if tilt is not None:
            dw = torch.addcmul(dw, tilt, self.column(dt))
        if self.steps_exactly:
            return self.grouped("exact_step", t, x, dt, dw)
        length = self.column(dt)
        if self.discretization.euler:
            return torch.addcmul(x + self.grouped("diffuse", t, x, dw), self.grouped("drift", t, x), length)
        t = t + dt / 2
        drift = self.grouped("drift", t, x) if self._drifts else None
        carried = x if drift is None else torch.addcmul(x, drift, length)
        moved = carried + self.grouped("diffuse", t, x, dw)
        if drift is not None:  # Heun's correction
            moved.addcmul_(self.grouped("drift", t, moved) - drift, length, value=0.5)
        if self.separable and not self.additive:
            # Platen's correction, which samples sigma one standard deviation to either side.
            one, root = torch.ones_like(dw), length.sqrt()
            sigma = self.grouped("diffuse", t, x, one)
            up, down = (self.grouped("diffuse", t, carried.addcmul(sigma, root, value=side), one) for side in (1, -1))
            moved.addcmul_(torch.sub(up + down, sigma, alpha=2), dw, value=0.25)
            moved.addcmul_(up - down, (dw * dw - length) / root, value=0.25)
        return moved

    def pull_back(self, t: Tensor, x: Tensor, gradient: Tensor) -> Tensor:
        """sigma' times a gradient, differentiable in the gradient."""
        if self.diagonal:
            return self.grouped("diffuse", t, x, gradient)
        differentiable = gradient.requires_grad
        with torch.enable_grad():
            dw = x.new_zeros(*x.shape[:2], self.noise_dim, requires_grad=True)
            work = (self.grouped("diffuse", t, x, dw) * gradient).sum()
            if not work.requires_grad:
                return dw.detach()
            return torch.autograd.grad(work, dw, create_graph=differentiable, materialize_grads=True)[0]

    def payoff(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """g and its gradient, as features: zero where they are not finite."""
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            payoff = self.grouped("terminal", x)
            return payoff.detach().nan_to_num(0.0, 0.0, 0.0), slopes(payoff, x)[0]

    def linearise(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The driver and its derivatives in y and z, all detached."""
        with torch.enable_grad():
            y, z = y.detach().requires_grad_(), z.detach().requires_grad_()
            driver = self.grouped("driver", t, x, y, z)
            rate, tilt = slopes(driver, y, z)
        return driver.detach(), rate, tilt
