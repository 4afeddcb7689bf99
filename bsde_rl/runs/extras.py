"""What a run reports beside its value. Each extra may write files, and adds its fields to the record."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import cast

from bsde_rl.analysis.endings import endings, may_end_early
from bsde_rl.analysis.references import check_exact, references
from bsde_rl.analysis.z_error import z_error
from bsde_rl.equations import built_in
from bsde_rl.equations.market import Market
from bsde_rl.equations.parameters import CONTRACTS
from bsde_rl.files.atomic import write_text
from bsde_rl.history import Event
from bsde_rl.runs.folder import CONVERGENCE_PLOT, HEDGE_PLOT, HISTORY_FILE, HOLDINGS_FILE
from bsde_rl.runs.formats import to_csv
from bsde_rl.runs.record import Record
from bsde_rl.solution import Solution


def write_history(folder: Path, events: Sequence[Event], reference: float | None) -> None:
    if events:
        write_text(folder / HISTORY_FILE, to_csv([asdict(event) for event in events]))
        from bsde_rl.runs.plots import plot_convergence  # matplotlib is slow to import

        plot_convergence(folder / CONVERGENCE_PLOT, events, reference)


def _references(folder: Path, solution: Solution, record: Record) -> None:
    def relative_to(truth: float | None) -> float | None:
        return abs(solution.value / truth - 1) if truth and solution.value is not None else None

    reference, published = references(solution.problem.equation)
    record |= {
        "reference": reference,
        "relative_error": relative_to(reference),
        "published_reference": published,
        "published_relative_error": relative_to(published),
    }


def _exact(folder: Path, solution: Solution, record: Record) -> None:
    if slip := check_exact(solution.problem.equation):
        record["notes"].append(slip)


def _z_error(folder: Path, solution: Solution, record: Record) -> None:
    record["z_error"] = z_error(solution)


def _history(folder: Path, solution: Solution, record: Record) -> None:
    write_history(folder, solution.history, record["reference"])


def _is_contract(solution: Solution) -> bool:
    return type(solution.problem.equation) in map(built_in, CONTRACTS)


def _terms(folder: Path, solution: Solution, record: Record) -> None:
    if _is_contract(solution):
        record["terms"] = cast(Market, solution.problem.equation).terms()


def _endings(folder: Path, solution: Solution, record: Record) -> None:
    problem = solution.problem
    if _is_contract(solution) and may_end_early(problem) and solution.can_save and solution.value is not None:
        found = endings(solution, seed=record["seed"])
        rows = zip(found.times.tolist(), found.chances.tolist(), strict=True)
        record["endings"] = [{"time": time, "chance": chance} for time, chance in rows]
        record["matures"] = found.matures


def _hedge(folder: Path, solution: Solution, record: Record) -> None:
    basket = cast(Market, solution.problem.equation)
    if not _is_contract(solution) or not solution.can_save or solution.value is None:
        return
    from bsde_rl.analysis.hedging import hedge

    found = hedge(solution, seed=record["seed"])
    columns = (basket.tickers, basket.spots, found.shares.tolist(), found.share_errors.tolist())
    holdings: list[Record] = [
        {"ticker": ticker, "spot": spot, "delta": shares, "delta_error": error, "value": shares * spot}
        for ticker, spot, shares, error in zip(*columns, strict=True)
    ]
    holdings.sort(key=lambda holding: -abs(holding["value"]))
    record["hedge"] = {
        "holdings": holdings,
        "cash": found.cash,
        "profit_mean": found.profit.mean().item(),
        "profit_std": found.profit.std().item(),
        "unhedged_profit_std": found.unhedged_profit.std().item(),
    }
    write_text(folder / HOLDINGS_FILE, to_csv([*holdings, {"ticker": "(cash)", "value": found.cash}], quote_text=True))
    from bsde_rl.runs.plots import plot_profit

    plot_profit(folder / HEDGE_PLOT, found.profit.numpy(), found.unhedged_profit.numpy())


EXTRAS: dict[str, Callable[[Path, Solution, Record], None]] = {
    "The reference": _references,
    "Checking exact against the equation": _exact,
    "The error of Z": _z_error,
    "The history's table or plot": _history,
    "The contract's terms": _terms,
    "The chances of ending": _endings,
    "The hedge or its plot": _hedge,
}
