"""What every basket must satisfy, however it was built."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bsde_rl.errors import InputError, require_number
from bsde_rl.files.definite import SLACK, Matrix, impossibility
from bsde_rl.files.market import MOST_ASSETS, MOST_USUAL

if TYPE_CHECKING:
    from bsde_rl.equations.basket import Basket

_WEIGHT_SLACK = 0.011  # three weights of 0.33 pass


def unusual_rate(volatilities: Sequence[float], dividends: Sequence[float]) -> str | None:
    """The first figure that looks like a percentage, in words."""
    for role, numbers in (("volatility", volatilities), ("dividend", dividends)):
        if abs(largest := max(numbers, key=abs)) > MOST_USUAL[role]:
            return f"A {role} of {largest:g} would mean {largest:.0%} a year. Write {largest / 100:g}"
    return None


def _array(basket: "Basket", name: str, *shape: int) -> Matrix:
    given = getattr(basket, name)
    cells = np.array(given if isinstance(given, tuple) else (), dtype=object)
    if cells.shape != shape or not set(map(type, cells.flat)) <= {int, float}:
        size = " by ".join(map(str, shape))
        raise InputError(f"{name} must be a list, array or tensor of {size} numbers, in the order of the tickers.")
    numbers = cells.astype(float)
    if not np.isfinite(numbers).all():
        raise InputError(f"{name} must be finite, but holds NaN or infinity.")
    return numbers


def _check_tickers(tickers: Sequence[str]) -> None:
    if not isinstance(tickers, tuple) or not all(isinstance(ticker, str) and ticker.strip() for ticker in tickers):
        raise InputError(f"tickers must be a list of names, not {tickers!r}.")
    if not 1 <= len(tickers) <= MOST_ASSETS:
        raise InputError(f"A basket holds from 1 to {MOST_ASSETS} assets, not {len(tickers)}.")
    seen: dict[str, int] = {}
    for index, ticker in enumerate(tickers):
        if seen.setdefault(ticker.casefold(), index) != index:
            raise InputError(f"The ticker {ticker!r} is repeated.")


def _check_correlation(matrix: Matrix, tickers: Sequence[str]) -> None:
    for rule, broken in (
        ("be 1 on the diagonal", np.diag(abs(matrix.diagonal() - 1) > SLACK)),
        ("be between -1 and 1", abs(matrix) > 1 + SLACK),
        ("be symmetric", abs(matrix - matrix.T) > SLACK),
    ):
        for row, column in np.argwhere(broken)[:1]:
            entry = f"{matrix[row, column]:g} for {tickers[row]!r} and {tickers[column]!r}"
            raise InputError(f"correlation must {rule}, but it is {entry}.")
    if cause := impossibility(matrix, tickers):
        raise InputError(f"correlation is {cause}")


def check_market(basket: "Basket") -> None:
    _check_tickers(basket.tickers)
    size = len(basket.tickers)
    spots, volatilities, _, _ = (
        _array(basket, name, size) for name in ("spots", "volatilities", "weights", "dividends")
    )
    if spots.min() <= 0:
        raise InputError(f"spots must be positive, but one is {spots.min():g}.")
    if volatilities.min() < 0:
        raise InputError(f"volatilities must not be negative, but one is {volatilities.min():g}.")
    if not basket.extreme and (doubt := unusual_rate(basket.volatilities, basket.dividends)):
        raise InputError(f"{doubt}, or give extreme=True if that is meant.")
    _check_correlation(_array(basket, "correlation", size, size), basket.tickers)


def check_contract(basket: "Basket") -> None:
    for name, choices in (("payoff", ("call", "put")), ("average", ("arithmetic", "geometric"))):
        if getattr(basket, name) not in choices:
            raise InputError(f"pde.{name} must be {' or '.join(choices)}, not {getattr(basket, name)!r}.")
    for name in ("strike", "lend", "borrow"):
        require_number(f"pde.{name}", getattr(basket, name))
    if not -1 < basket.lend <= basket.borrow < 1:
        raise InputError(
            f"Rates are fractions (0.04 for 4%) with pde.lend <= pde.borrow, not {basket.lend} and {basket.borrow}."
        )
    if basket.average == "geometric" and abs(sum(basket.weights) - 1) > _WEIGHT_SLACK:
        raise InputError(f"The weights of a geometric average must add up to 1, not {sum(basket.weights):g}.")
