"""What can go wrong, and the checks that say so."""

import math
from numbers import Integral, Real

MOST_DIMENSIONS = 100_000
MOST_STEPS = 10_000


class InputError(ValueError):
    """A setting, an equation or a file cannot be used. The message names the cause."""


class Divergence(ArithmeticError):
    """Training or sampling left the finite numbers. A solver reports it as the status `failed`."""


class OutOfTime(Exception):
    """`time_limit` has passed. A method catches this to return what it has."""


class OutsideTrainingWarning(UserWarning):
    """A solution was asked about a point that it was not trained for."""


def require_count(name: str, number: object, least: int = 1, most: int = 10**9) -> None:
    if isinstance(number, bool) or not isinstance(number, Integral) or not least <= int(number) <= most:
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {number!r}.")


def require_number(name: str, number: object, above: float = -math.inf, below: float = math.inf) -> None:
    if isinstance(number, bool) or not isinstance(number, Real) or not above < float(number) < below:
        limits = [f" {word} {limit:g}" for word, limit in (("above", above), ("below", below)) if math.isfinite(limit)]
        raise InputError(f"{name} must be a finite number{' and'.join(limits)}, not {number!r}.")
