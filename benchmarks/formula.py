"""An equation from plain functions, for problems that are generated rather than written."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bsde_rl import Equation

Function = Callable[..., Tensor]


class Formula(Equation):
    def __init__(
        self,
        x0: Tensor | Sequence[float],
        horizon: float,
        noise_dim: int | None = None,
        *,
        answer: float | None = None,
        uncertainty: float = 0.0,
        events: Sequence[Any] = (),
        **methods: Function,
    ) -> None:
        super().__init__(x0, horizon, noise_dim, events)
        self.answer, self.uncertainty = answer, uncertainty
        vars(self).update(methods)

    def diffuse(self, t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        return dw

    def driver(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return torch.zeros_like(y)

    def reference(self) -> float | None:
        return super().reference() if self.answer is None else float(self.answer)


def rescaled(equation: Equation, value: float = 1.0, state: float = 1.0, shift: float = 0.0) -> Formula:
    """The same problem in other units: u times `value`, and x times `state` plus `shift`."""

    def inner(x: Tensor) -> Tensor:
        return (x - shift) / state

    return Formula(
        equation.x0 * state + shift,
        equation.horizon,
        equation.noise_dim,
        answer=value * (equation.reference() or 0.0),
        drift=lambda t, x: state * equation.drift(t, inner(x)),
        diffuse=lambda t, x, dw: state * equation.diffuse(t, inner(x), dw),
        driver=lambda t, x, y, z: value * equation.driver(t, inner(x), y / value, z / value),
        terminal=lambda x: value * equation.terminal(inner(x)),
    )
