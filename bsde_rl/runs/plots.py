"""The plots of a run and of a sweep, drawn without pyplot's global state."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator
from numpy.typing import ArrayLike

from bsde_rl.files.atomic import replacing
from bsde_rl.history import Event
from bsde_rl.runs.formats import Row

_STYLE: Any = {
    "text.parse_math": False,  # labels may hold users' text
    "text.usetex": False,  # for the same reason, and since LaTeX may be missing
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "font.size": 9,
}


@contextmanager
def panels(path: Path, columns: int, rows: int = 1, width: float = 4.4, fitted: bool = True) -> Iterator[list[Axes]]:
    """Axes to draw on, saved to the path when the block ends. Fitting the layout costs a second drawing."""
    with rc_context(_STYLE):
        figure = Figure(figsize=(width * columns, 3.3 * rows), layout="constrained" if fitted else None)
        if not fitted:
            figure.subplots_adjust(left=0.09, right=0.98, bottom=0.14, top=0.91, wspace=0.25)
        yield list(figure.subplots(rows, columns, squeeze=False).flat)
        with replacing(path) as scratch:
            figure.savefig(scratch, dpi=110)


def log_scale(axes: Axes, which: str, ticks: Sequence[float] | None = None) -> None:
    """A log axis with plain labels."""
    for name in which:
        axes.set(**{f"{name}scale": "log"})
        axis = axes.xaxis if name == "x" else axes.yaxis
        low, high = axis.get_data_interval()
        if ticks is not None and name == "x":
            axis.set_ticks(ticks)
        elif high < 100 * low:
            axis.get_major_locator().set_params(subs=(1, 2, 5) if high > 3 * low else "all")  # type: ignore[call-arg]
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_locator(NullLocator())


def plot_convergence(path: Path, events: Sequence[Event], reference: float | None) -> None:
    def columns(phase: str, *names: str) -> list[Any]:
        chosen = [event for event in events if event.phase == phase]
        return [np.array([getattr(event, name) for event in chosen], dtype=float) for name in names]

    iteration, seconds, loss, read_out = columns("training", "iteration", "seconds", "loss", "value")
    later, value, error = columns("estimating", "seconds", "value", "error")
    with panels(path, 2, fitted=False) as (left, right):
        left.plot(iteration, loss)
        if (loss > 0).any():
            log_scale(left, "y")
        left.set(xlabel="iteration", title="Training loss")
        right.plot(seconds, read_out, label="network")
        if len(later):
            right.errorbar(later, value, error, fmt="o", markersize=3, capsize=2, label="corrected, 95% interval")
        if reference is not None:
            right.axhline(reference, color="black", linewidth=0.8, linestyle="--", label="reference")
        right.set(xlabel="seconds", title="u(0, x0)")
        right.legend()


def plot_profit(path: Path, hedged: ArrayLike, unhedged: ArrayLike) -> None:
    low, high = np.quantile(np.concatenate([hedged, unhedged]), [0.005, 1.0])
    bins = np.linspace(low - 1e-9, high + 1e-9, 90)
    with panels(path, 1, width=6.5) as (axes,):
        for profit, name in ((unhedged, "unhedged"), (hedged, "hedged")):
            label = f"{name}: standard deviation {np.std(np.asarray(profit)):.3g}"
            axes.hist(profit, bins.tolist(), alpha=0.65, label=label)
        axes.set(xlabel="profit at the horizon", ylabel="paths", title="Selling the option at its price")
        axes.legend()


def plot_sweep(path: Path, summary: Sequence[Row], along: str, others: Sequence[str]) -> None:
    lines: dict[str, list[Row]] = {}
    for row in sorted((row for row in summary if row["seconds_mean"] is not None), key=lambda row: row[along]):
        lines.setdefault(", ".join(f"{key}={row[key]}" for key in others), []).append(row)
    ticks = sorted({row[along] for rows in lines.values() for row in rows})
    with panels(path, 2, width=5.6 if others else 4.4) as both:
        for axes, measure, title in zip(
            both, ("seconds", "relative_error"), ("Seconds", "Relative error"), strict=True
        ):
            for index, (label, rows) in enumerate(lines.items()):
                mean, spread = (np.array([row[f"{measure}_{part}"] for row in rows], float) for part in ("mean", "std"))
                bars = np.nan_to_num([np.minimum(spread, 0.9 * mean), spread])
                style = "os^D"[index // 10 % 4] + "-"
                axes.errorbar([row[along] for row in rows], mean, bars, fmt=style, markersize=4, capsize=2, label=label)
            if any(row[f"{measure}_mean"] for row in summary):
                log_scale(axes, "xy", ticks)
            axes.set(xlabel=along, title=f"{title}: mean and spread over seeds")
        if others and lines:
            both[1].legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=7)
