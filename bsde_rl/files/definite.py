"""Whether correlations are possible, and the possible ones that rounded figures may stand for."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

SLACK = 1e-6  # in each entry: what float32, or six printed decimals, can lose
_MOST_SWEEPS = 500  # rounded sample correlations of up to 500 assets took at most 31


def _least_level(size: int) -> float:
    """Independent errors in the entries move an eigenvalue by about their size times the root of the order."""
    return -SLACK * size**0.5


def impossibility(matrix: Matrix, tickers: Sequence[str]) -> str | None:
    """Why no assets can have this symmetric matrix, if so."""
    if np.linalg.eigvalsh(matrix)[0] >= _least_level(len(matrix)):
        return None
    levels, axes = np.linalg.eigh(matrix)
    worst = ", ".join(repr(tickers[index]) for index in sorted(np.argsort(-abs(axes[:, 0]))[:3]))
    return (
        f"not positive semi-definite (its smallest eigenvalue is {levels[0]:.3g}), "
        f"so no assets can have these correlations. Look first at the rows of {worst}."
    )


def possible_within(matrix: Matrix, reach: Matrix) -> Matrix | None:
    """A positive semi-definite matrix whose entries are each within `reach` of these, if one is found.

    Accelerated projected gradient descent, over that box, on the squared size of the matrix's negative part.
    """
    lower, upper = np.maximum(matrix - reach, -1), np.minimum(matrix + reach, 1)
    current = ahead = matrix
    for sweep in range(_MOST_SWEEPS):
        levels, axes = np.linalg.eigh(ahead)
        deficit = (axes * np.maximum(-levels, 0)) @ axes.T
        deficit = (deficit + deficit.T) / 2
        # Two semi-definite matrices have no negative inner product, so this proves that the box holds none.
        if (deficit * np.where(deficit > 0, upper, lower)).sum() < _least_level(len(matrix)) * deficit.trace():
            return None
        previous, current = current, np.clip(ahead + deficit, lower, upper)
        if np.linalg.eigvalsh(current)[0] >= _least_level(len(matrix)):
            return current
        ahead = current + sweep / (sweep + 3) * (current - previous)
    return None
