"""Cut a function of time into pieces on which it is smooth: at jumps, at kinks and around narrow bumps."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial.chebyshev import chebvander
from numpy.typing import NDArray

Array = NDArray[np.float64]
Signal = Callable[[Array], Array]  # from (times,) to (times, channels)

MOST_BREAKPOINTS = 512  # each costs a step of every grid. Ten years of weeks, or 40 of months, are within it.
_LEAST_JUMP = 1e-6  # of a channel's mean size: above the rounding of constants in float32
_LEAST_KINK = 1e-2  # of a channel's mean size over the horizon, as a change of slope
_STANDS_OUT = 10  # times what its neighbours, or most of its kind, show
_BISECTIONS = 32
_SHORTEST_PIECE = 4e-6  # of the horizon: float32 must be able to tell its middle from its ends
_FIT = 1e-3  # of a channel's size: a piece that a polynomial fits this well is smooth
_DEGREE, _DEGREE_A_HORIZON = 5, 11  # a piece has a few steps of its own, and its share of a regular grid's
_FIT_POINTS = 64  # every point is compared, but fewer are enough to fit


def _running_median(rows: Array) -> Array:
    """Over five rows, so that the two edges of a bump one point wide leave it alone."""
    windows = sliding_window_view(rows, 5, axis=0)
    return np.pad(np.sort(windows, -1)[..., 2], ((2, 2), (0, 0)), mode="edge")


def _bisect(signal: Signal, left: Array, right: Array, slope: Array, size: Array) -> tuple[Array, Array]:
    """Close in on what the slope does not explain. Returns the right ends, and the rises that are left."""
    before, after = signal(left), signal(right)
    for _ in range(_BISECTIONS):
        middle = (left + right) / 2
        between, expected = signal(middle), slope * (middle - left)[:, None]
        in_first = (abs(between - before - expected) / size).max(1) > (abs(after - between - expected) / size).max(1)
        left, right = np.where(in_first, left, middle), np.where(in_first, middle, right)
        before, after = np.where(in_first[:, None], before, between), np.where(in_first[:, None], between, after)
    return right, after - before


def _jumps(signal: Signal, times: Array, values: Array, size: Array) -> tuple[Array, Array, Array]:
    """Their times and their heights, and the values with them taken out."""
    rises = np.diff(values, axis=0)
    usual = _running_median(rises)
    anomaly = (abs(rises - usual) / size).max(1)
    cells = np.flatnonzero(anomaly > _LEAST_JUMP)
    if not len(cells):
        return times[:0], times[:0], values
    found, left = _bisect(signal, times[cells], times[cells + 1], usual[cells] / (times[1] - times[0]), size)
    heights = (abs(left) / size).max(1)
    real = heights > anomaly[cells] / _STANDS_OUT
    rises[cells[real]] = usual[cells[real]]
    return found[real], heights[real], np.cumsum(np.vstack([values[0], rises]), 0)


def _kinks(times: Array, values: Array, size: Array) -> Array:
    bends = np.diff(values, 2, axis=0) / size
    usual = _running_median(bends)
    anomaly = abs(bends - usual)
    anomaly = np.where(anomaly > np.maximum(_LEAST_KINK / len(times), _STANDS_OUT * abs(usual)), anomaly, 0).max(1)
    # A kink between two points bends both, each the more the nearer it lies.
    following = np.append(anomaly[1:], 0)
    first = np.flatnonzero((anomaly > 0) & (np.append(0, anomaly[:-1]) == 0))
    return times[first + 1] + (times[1] - times[0]) * following[first] / (anomaly[first] + following[first])


def _is_smooth(values: Array, size: Array, whole: int) -> bool:
    degree = _DEGREE + _DEGREE_A_HORIZON * len(values) // whole
    if len(values) <= degree + 1:
        return True
    basis, stride = chebvander(np.linspace(-1, 1, len(values)), degree), max(1, len(values) // _FIT_POINTS)
    fitted = basis @ np.linalg.lstsq(basis[::stride], values[::stride], rcond=None)[0]
    return bool((abs(values - fitted) <= _FIT * (size + abs(values).max(0))).all())


def _cuts(values: Array, size: Array, whole: int, most: int) -> list[int]:
    """From the left, take nearly the longest piece that is smooth."""
    cuts = [0]
    while len(cuts) <= most and not _is_smooth(values[cuts[-1] :], size, whole):
        start, good, bad = cuts[-1], _DEGREE + 1, len(values) - cuts[-1]
        while bad - good > 1:
            trial = min(4 * good, (good + bad) // 2)
            good, bad = (trial, bad) if _is_smooth(values[start : start + trial], size, whole) else (good, trial)
        cuts.append(start + good)
    return cuts[1:]


def _apart(times: Array, horizon: float) -> Array:
    times, gap = np.sort(times), _SHORTEST_PIECE * horizon
    return times[(np.diff(times, prepend=0) > gap) & (times < horizon - gap)]


def find_breakpoints(signal: Signal, horizon: float, points: int) -> tuple[Array, Array, bool]:
    """The breakpoints, the jumps among them, and whether they are all.

    If there are too many, only jumps that stand out are kept.
    """
    times = np.linspace(_SHORTEST_PIECE, 1 - _SHORTEST_PIECE, points) * horizon
    values = signal(times)
    moving = (values != values[0]).any(0)
    if not moving.any():
        return times[:0], times[:0], True
    values = values[:, moving]
    size = abs(values).mean(0) + np.finfo(float).tiny
    jumps, heights, continuous = _jumps(lambda t: signal(t)[:, moving], times, values, size)
    kinks = _kinks(times, continuous, size)
    if len(jumps):  # a slope that changes at a jump needs no second breakpoint
        after = np.searchsorted(jumps, kinks).clip(1, len(jumps))
        nearest = np.minimum(abs(kinks - jumps[after - 1]), abs(kinks - jumps[after.clip(max=len(jumps) - 1)]))
        kinks = kinks[nearest > 2 * horizon / points]
    found = np.sort(np.concatenate([jumps, kinks])).tolist()
    for first, last in pairwise([0, *np.searchsorted(times, found), points]):
        if len(found) <= MOST_BREAKPOINTS:
            found += [times[first + cut] for cut in _cuts(values[first:last], size, points, MOST_BREAKPOINTS)]
    if len(found) <= MOST_BREAKPOINTS:
        return _apart(np.array(found), horizon), jumps, True
    largest = np.argsort(-heights)[:MOST_BREAKPOINTS]
    if len(jumps) > MOST_BREAKPOINTS:
        largest = largest[heights[largest] > _STANDS_OUT * np.median(heights)]
    return _apart(jumps[largest], horizon), jumps, False
