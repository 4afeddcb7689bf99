"""A sweep's tables and plots, built from the run folders on disk."""

import re
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bsde_rl.errors import InputError
from bsde_rl.files.atomic import write_text
from bsde_rl.runs.causes import cause_of
from bsde_rl.runs.folder import RERUN_FOLDER, run_folders
from bsde_rl.runs.formats import Row, columns_of, mean_and_spread, to_csv, write_tables
from bsde_rl.runs.inputs import contents, digest
from bsde_rl.runs.record import MEASURES, RESULT_FILE, Record, failed_record, read_record

_IDENTITY = ("pde", "model", "N", "d")
_EXTRA = ("tolerance", "published_relative_error", "iterations", "device", "threads", "message", "format")
_AXES = ("N", "d")
# Digests that tell runs apart where their overrides do not, each with the keys along which it should stay the same.
_DIGESTS = {
    "code": (_AXES, "were made by different versions of bsde_rl"),
    "inputs": (_AXES, "were made from different files of yours"),
    "settings": ((), "differ in settings that came from a config file"),
}
_TABLES = ("results.csv", "summary.csv", "summary.md", "summary.tex")
_HEADINGS = re.compile(rb"(\\begin.*\n.*\n)?\W*pde\W+model\W+N\W+d\W")  # how each of those begins


@dataclass
class Report:
    runs: list[Row]
    summary: list[Row]  # as shown
    notes: list[str]


def _order(cell: Any) -> tuple[int, float, str]:
    return (0, cell, "") if isinstance(cell, int | float) else (1, 0, str(cell))


def _read(home: Path) -> Record:
    try:
        record, rerun = read_record(home) or {}, read_record(home / RERUN_FOLDER)
    except InputError as error:
        return failed_record({}, str(error))
    if rerun is not None and rerun["value"] is None:
        record["notes"] = [*record.get("notes", ()), f"A later run gave no value to replace this: {rerun['message']}"]
    return record


def _digests(record: Record) -> Row:
    inputs = digest(sorted(contents(record["files"]))) if record.get("files") else None
    return {"inputs": inputs, "code": record.get("code"), "settings": record.get("settings")}


def _varies(runs: list[Row], key: str, within: list[str]) -> bool:
    """Whether two runs with values agree in the keys `within`, but not in this one."""
    rows = {tuple(run[name] for name in (key, *within)) for run in runs if run["value"] is not None}
    return len(rows) > len({row[1:] for row in rows})


def read_runs(folder: Path) -> tuple[list[Row], list[str]]:
    """One row for each run, and the keys that tell settings apart."""
    homes = run_folders(folder)
    if not homes:
        raise InputError(f"{folder} holds no runs: no {RESULT_FILE} was found below it.")
    records = list(map(_read, homes))
    overrides = [record.get("overrides", {}) for record in records]
    keys = [*_IDENTITY, *(key for key in columns_of(overrides) if key not in (*_IDENTITY, "seed"))]
    runs = [
        {key: record.get(key) if key in _IDENTITY else given.get(key, record.get(key)) for key in keys}
        | {key: record.get(key) for key in ("seed", "status", *MEASURES, *_EXTRA) if key not in keys}
        | {"folder": str(home.relative_to(folder)), "notes": " ".join(record.get("notes", ()))}
        | _digests(record)
        for home, record, given in zip(homes, records, overrides, strict=True)
    ]
    keys = [key for key in keys if key in _IDENTITY or len({run[key] for run in runs}) > 1]
    for name, (along, _) in _DIGESTS.items():
        if _varies(runs, name, [key for key in keys if key not in along]):
            keys.append(name)
    runs.sort(key=lambda run: [_order(run[key]) for key in (*keys, "seed")])
    return runs, keys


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


def refuse_foreign_tables(folder: Path) -> None:
    if (folder / "multirun.yaml").exists():  # Hydra's mark on a sweep's folder
        return
    for path in (folder / name for name in _TABLES):
        if path.is_file() and not _HEADINGS.match(path.read_bytes()):
            raise InputError(
                f"{path} is not a sweep's table, and would be replaced. Move it, or choose another folder."
            )


def _plot(folder: Path, summary: list[Row], keys: list[str]) -> None:
    for along in _AXES:
        if len({(row["pde"], row[along]) for row in summary}) > len({row["pde"] for row in summary}):
            from bsde_rl.runs.plots import plot_sweep  # matplotlib is slow to import

            others = [key for key in keys if key != along and len({row[key] for row in summary}) > 1]
            plot_sweep(folder / f"by_{along}.png", summary, along, others)


def write_report(folder: Path) -> Report:
    runs, keys = read_runs(folder)
    refuse_foreign_tables(folder)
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
    notes = [
        f"Some runs {how}: the column {key} keeps them apart." for key, (_, how) in _DIGESTS.items() if key in keys
    ]
    try:
        _plot(folder, summary, keys)
    except Exception as error:
        notes.append(f"The plots failed: {cause_of(error)}")
    return Report(runs, shown, notes)
