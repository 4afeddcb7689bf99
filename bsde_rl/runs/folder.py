"""One run's folder: who may write to it, and what it holds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock, Timeout

from bsde_rl.errors import InputError
from bsde_rl.files.atomic import write_json, write_text
from bsde_rl.history import Event
from bsde_rl.runs.formats import to_csv
from bsde_rl.runs.record import RESULT_FILE, Record

if TYPE_CHECKING:
    from bsde_rl.solution import Solution

CHECKPOINT_FILE = "checkpoint.safetensors"


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold the folder against other runs. The system releases the lock if this process is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / ".lock", blocking=False):
            yield
    except Timeout as error:
        raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from error


def write_result(folder: Path, record: Record, events: Sequence[Event]) -> None:
    """result.json comes last, since it marks the run as finished."""
    if events:
        write_text(folder / "history.csv", to_csv([asdict(event) for event in events]))
        from bsde_rl.runs.plots import plot_convergence  # matplotlib is slow to import

        plot_convergence(folder / "convergence.png", events, record["reference"])
    write_json(folder / RESULT_FILE, record)


def write_hedge(folder: Path, solution: "Solution", tickers: list[str], seed: int) -> Record:
    from bsde_rl.analysis.hedging import hedge
    from bsde_rl.runs.plots import plot_profit

    found = hedge(solution, seed=seed)
    columns = (tickers, solution.problem.equation.x0.tolist(), found.shares.tolist(), found.share_errors.tolist())
    holdings = [
        {"ticker": ticker, "spot": spot, "delta": shares, "delta_error": error, "value": shares * spot}
        for ticker, spot, shares, error in zip(*columns, strict=True)
    ]
    write_text(folder / "holdings.csv", to_csv([*holdings, {"ticker": "(cash)", "value": found.cash}], quote_text=True))
    plot_profit(folder / "hedge.png", found.profit.numpy(), found.unhedged_profit.numpy())
    return {
        "holdings": holdings,
        "cash": found.cash,
        "profit_mean": found.profit.mean().item(),
        "profit_std": found.profit.std().item(),
        "unhedged_profit_std": found.unhedged_profit.std().item(),
    }
