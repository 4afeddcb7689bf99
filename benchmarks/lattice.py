"""Reference values in one dimension, by methods that share nothing with the solver."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[np.float64]
_POINTS, _CELLS = 2**14, 200


class Levy:
    """A process with independent increments from 0, stepped exactly by its characteristic function."""

    def __init__(
        self, exponent: Callable[[Array], NDArray[np.complex128]], reach: float, points: int = _POINTS
    ) -> None:
        self.x, self.width = np.linspace(-reach, reach, points, endpoint=False, retstep=True)
        self.exponent = exponent(2 * math.pi * np.fft.rfftfreq(points, self.width))

    def above(self, level: float) -> Array:
        """The share of each cell that lies above the level."""
        return np.clip((self.x - level) / self.width + 0.5, 0, 1)

    def value(
        self, terminal: Array, horizon: float, dates: Sequence[float], act: Callable[[float, Array], Array]
    ) -> float:
        """`act` gives u just before a date from u just after it."""
        u, now = terminal, horizon
        for date in [*sorted(dates, reverse=True), None]:
            u = np.fft.irfft(np.fft.rfft(u) * np.exp(self.exponent * (now - (date or 0))), len(u))
            u, now = (u, 0) if date is None else (act(date, u), date)
        return float(u[len(u) // 2])

    def american(self, payoff: Array, horizon: float) -> float:
        """Extrapolated from many dates, which lie closer towards the end."""
        coarse, fine = (
            self.value(
                payoff, horizon, horizon * (1 - np.linspace(0, 1, n + 1) ** 1.5), lambda t, u: np.maximum(u, payoff)
            )
            for n in (400, 800)
        )
        return 2 * fine - coarse


def brownian(drift: float, speed: float, rate: float, horizon: float) -> Levy:
    reach = 9 * speed * horizon**0.5 + abs(drift) * horizon
    return Levy(lambda k: 1j * k * drift - (speed * k) ** 2 / 2 - rate, reach)


def between_barriers(
    drift: Callable[[Array], Array],
    speed: Callable[[Array], Array],
    rate: float,
    horizon: float,
    ends: tuple[float, float],
    values: tuple[float, float],
    terminal: Callable[[Array], Array],
    start: float,
) -> float:
    """Central differences, exact in time, extrapolated from two meshes. `terminal` must be smooth."""

    def on(cells: int) -> float:
        x, width = np.linspace(*ends, cells + 1, retstep=True)
        spread, carry = speed(x) ** 2 / (2 * width**2), drift(x) / (2 * width)
        generator = np.diag(-2 * spread - rate) + np.diag((spread + carry)[:-1], 1) + np.diag((spread - carry)[1:], -1)
        generator[[0, -1]] = 0
        u = torch.tensor(generator * horizon).matrix_exp().numpy() @ np.array(
            [values[0], *terminal(x[1:-1]), values[1]]
        )
        near = np.argsort(abs(x - start))[:6]
        return float(np.polyfit(x[near] - start, u[near], 5)[-1])

    return (4 * on(2 * _CELLS) - on(_CELLS)) / 3
