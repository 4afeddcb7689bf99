"""What every market and contract must satisfy, however it was built."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from bsde_rl.errors import MOST_STEPS, InputError, require_count, require_number
from bsde_rl.files.definite import SLACK, Matrix, impossibility
from bsde_rl.files.market import MOST_ASSETS, MOST_USUAL

if TYPE_CHECKING:
    from bsde_rl.equations.autocall import Autocall
    from bsde_rl.equations.basket import Basket
    from bsde_rl.equations.market import Market

_WEIGHT_SLACK = 0.011  # three weights of 0.33 pass
_KNOCKS = ("out", "in", "down-and-out", "up-and-out", "down-and-in", "up-and-in")
_DATES_SHOWN = 4
_LIKE_A_FRACTION = 2  # no note has a level of 2% or less


def unusual_rate(volatilities: Sequence[float], dividends: Sequence[float]) -> str | None:
    """The first figure that looks like a percentage, in words."""
    for role, numbers in (("volatility", volatilities), ("dividend", dividends)):
        if abs(largest := max(numbers, key=abs)) > MOST_USUAL[role]:
            return f"A {role} of {largest:g} would mean {largest:.0%} a year. Write {largest / 100:g}"
    return None


def _array(basket: "Market", name: str, *shape: int) -> Matrix:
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


def check_market(basket: "Market") -> None:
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


def _require_choice(contract: "Market", name: str, *choices: str) -> None:
    if getattr(contract, name) not in choices:
        listed = f"{', '.join(choices[:-1])} or {choices[-1]}"
        raise InputError(f"pde.{name} must be {listed}, not {getattr(contract, name)!r}.")


def _check_rates(contract: "Market") -> None:
    require_number("pde.lend", contract.lend)
    require_number("pde.borrow", contract.debt_rate)
    if not -1 < contract.lend <= contract.debt_rate < 1:
        raise InputError(
            f"Rates are fractions (0.04 for 4%) with pde.lend <= pde.borrow, not {contract.lend} and {contract.borrow}."
        )
    require_number("pde.horizon", contract.horizon, above=0)


def check_contract(basket: "Basket") -> None:
    _require_choice(basket, "payoff", "call", "put")
    _require_choice(basket, "average", "arithmetic", "geometric", "best", "worst")
    _require_choice(basket, "knock", *_KNOCKS)
    for name in ("strike", "borrow", "rebate", *["barrier"] * (basket.barrier is not None)):
        require_number(f"pde.{name}", getattr(basket, name))
    _check_rates(basket)
    if basket.barrier is None and (basket.knock, basket.barrier_dates, basket.rebate) != ("out", "continuous", 0):
        raise InputError("pde.knock, pde.barrier_dates and pde.rebate need a level: give pde.barrier too.")
    if basket.average == "geometric" and abs(sum(basket.weights) - 1) > _WEIGHT_SLACK:
        raise InputError(f"The weights of a geometric average must add up to 1, not {sum(basket.weights):g}.")


def check_note(note: "Autocall") -> None:
    _require_choice(note, "average", "worst", "best", "arithmetic")
    _check_rates(note)
    require_number("pde.coupon", note.coupon)
    for name in ("call_level", "protection", *["coupon_level"] * (note.coupon_level is not None)):
        require_number(f"pde.{name}", level := getattr(note, name))
        if level < 0 or 0 < level <= _LIKE_A_FRACTION:
            raise InputError(f"pde.{name} is in percent of the starting prices: write 70 for 70%, not {level:g}.")
    if note.average == "arithmetic" and not sum(note.weights) > 0:
        raise InputError("The weights of an autocall's average must add up to more than 0.")


def read_dates(name: str, given: Any, horizon: float, *words: str) -> tuple[float, ...] | None:
    """From a list of times or a number of evenly spaced ones. None for any of these words."""
    if given in words:
        return None
    if type(given) is int:
        require_count(f"pde.{name}, as a number of dates,", given, most=MOST_STEPS)
        return tuple(horizon * index / given for index in range(1, given + 1))
    if not (isinstance(given, tuple) and given and all(type(date) in (int, float) for date in given)):
        choices = ", ".join([*words, "a whole number of evenly spaced dates"])
        raise InputError(f"pde.{name} must be {choices} or a list of times such as [0.5,1], not {given!r}.")
    if outside := [date for date in given if not 0 <= date <= horizon]:
        raise InputError(
            f"pde.{name} has the date {outside[0]:g}, which is not between 0 and pde.horizon, {horizon:g}."
        )
    return tuple(sorted(given))


def describe_dates(given: Any) -> str:
    if not isinstance(given, tuple):
        return "always" if isinstance(given, str) else f"on {given} evenly spaced dates"
    if len(given) <= _DATES_SHOWN:
        return "at " + ", ".join(f"{date:.4g}" for date in sorted(given))
    return f"on {len(given)} dates from {min(given):.4g} to {max(given):.4g}"
