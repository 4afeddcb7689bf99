"""The checks that any function of a user's gets, each with a message that says how to mend it."""

from collections.abc import Callable

import torch
from torch import Tensor

from bsde_rl.errors import InputError
from bsde_rl.noise import Noise
from bsde_rl.problem.problem import Problem, slopes

_ROUNDING = 1e-4  # of a column's largest entry: far above the rounding of a sum taken in another order
_NUDGES = (1e-3, -1e-3, 1e-4, -1e-4)  # of the arguments' spread
_SMOOTH = 0.01  # the differences over all nudges agree this well where the function is smooth
_VISIBLE = 1e-8  # of the function's size: a smaller slope is rounding
_WRONG_SLOPE = 0.05


def agree(first: Tensor, second: Tensor) -> bool:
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
        if not agree(result, torch.cat(parts)):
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
