"""A sweep's tables and plots, built from the run folders on disk."""

import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bsde_rl.errors import InputError
from bsde_rl.files.atomic import write_text
from bsde_rl.runs.formats import Row, columns_of, mean_and_spread, to_csv, write_tables
from bsde_rl.runs.record import JOB_FILE, MEASURES, RESULT_FILE, failed_record, read_record

_IDENTITY = ("pde", "model", "N", "d")
_EXTRA = ("tolerance", "published_relative_error", "iterations", "device", "threads", "message", "format")


@dataclass
class Report:
    runs: list[Row]
    summary: list[Row]  # as shown


def _order(cell: Any) -> tuple[int, float, str]:
    return (0, cell, "") if isinstance(cell, int | float) else (1, 0, str(cell))


def read_runs(folder: Path) -> tuple[list[Row], list[str]]:
    """One row for each run, and the keys that tell settings apart."""
    homes = sorted({path.parent for name in (JOB_FILE, RESULT_FILE) for path in folder.rglob(name)})
    if not homes:
        raise InputError(f"{folder} holds no runs: no {RESULT_FILE} was found below it.")
    records = []
    for home in homes:
        try:
            records.append(read_record(home) or {})
        except InputError as error:
            records.append(failed_record({}, str(error)))
    overrides = [record.get("overrides", {}) for record in records]
    keys = [*_IDENTITY, *(key for key in columns_of(overrides) if key not in (*_IDENTITY, "seed"))]
    runs = [
        {key: record.get(key) if key in _IDENTITY else given.get(key, record.get(key)) for key in keys}
        | {key: record.get(key) for key in ("seed", "status", *MEASURES, *_EXTRA) if key not in keys}
        | {"folder": str(home.relative_to(folder))}
        for home, record, given in zip(homes, records, overrides, strict=True)
    ]
    runs.sort(key=lambda run: [_order(run[key]) for key in (*keys, "seed")])
    return runs, [key for key in keys if key in _IDENTITY or len({run[key] for run in runs}) > 1]


def summarise(runs: list[Row], keys: list[str], measures: tuple[str, ...]) -> list[Row]:
    """Counts, and each measure's mean and standard deviation over the runs that gave a value."""
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for run in runs:
        groups.setdefault(tuple(run[key] for key in keys), []).append(run)
    summary = []
    for setting, members in groups.items():
        row: Row = dict(zip(keys, setting, strict=True)) | {"runs": len(members)}
        row |= {status: sum(run["status"] == status for run in members) for status in ("failed", "inaccurate")}
        for measure in measures:
            numbers = [run[measure] for run in members if run["status"] != "failed" and run[measure] is not None]
            row[f"{measure}_mean"] = statistics.fmean(numbers) if numbers else None
            row[f"{measure}_std"] = statistics.stdev(numbers) if len(numbers) > 1 else None
        summary.append(row)
    return summary


def write_report(folder: Path) -> Report:
    runs, keys = read_runs(folder)
    write_text(folder / "results.csv", to_csv(runs))
    summary = summarise(runs, keys, ("seconds", "relative_error", "value"))
    shown = [
        {key: row[key] for key in (*keys, "runs", "failed", "inaccurate")}
        | {
            "value": None if row["value_mean"] is None else f"{row['value_mean']:.6g}",
            "seconds": mean_and_spread(row["seconds_mean"], row["seconds_std"]),
            "relative error": mean_and_spread(row["relative_error_mean"], row["relative_error_std"], percent=True),
        }
        for row in summary
    ]
    write_tables(folder / "summary", shown, summary)
    for along in ("N", "d"):
        if len({(row["pde"], row[along]) for row in summary}) > len({row["pde"] for row in summary}):
            from bsde_rl.runs.plots import plot_sweep  # matplotlib is slow to import

            others = [key for key in keys if key != along and len({row[key] for row in summary}) > 1]
            plot_sweep(folder / f"by_{along}.png", summary, along, others)
    return Report(runs, shown)
