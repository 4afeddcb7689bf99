"""What the commands show."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from bsde_rl.history import Event, Observer
from bsde_rl.runs.formats import Row, as_text, printable
from bsde_rl.runs.record import Record
from bsde_rl.runs.sweep import Report

_COLOURS = {"ok": "green", "inaccurate": "yellow", "failed": "red"}
_MOST_ROWS, _MOST_DATES = 12, 40


def _console() -> Console:
    """Users' text is never markup. Off a terminal, lines are not wrapped."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 400
    return console


def say(*parts: str | tuple[str, str]) -> None:
    """Print pieces of text, each alone or with its style."""
    styled = [(part, "") if isinstance(part, str) else part for part in parts]
    _console().print(Text.assemble(*((printable(text), style) for text, style in styled)), soft_wrap=True)


def _interval(value: float, error: float | None) -> str:
    """The value to the second digit of its error."""
    if not error:
        return f"{value:.7g}"
    if not math.isfinite(value + error):
        return f"{value:.7g} ± {error:.2g}"
    digits = 2 + math.floor(math.log10(max(abs(value), error))) - math.floor(math.log10(error))
    return f"{value:#.{max(digits, 2)}g} ± {error:.2g}"


def _describe(event: Event) -> str:
    if event.value is None and not event.iteration:
        return "no value yet"
    value = "not finite" if event.value is None else _interval(event.value, event.error)
    if event.phase == "training":
        return f"iteration {event.iteration}/{event.planned}  loss {event.loss or math.nan:.3g}  network {value}"
    return f"value {value}"


@contextmanager
def progress(title: str) -> Iterator[Observer]:
    console = _console()
    if not console.is_terminal:
        say(title)
        shown = [0.0]

        def print_line(event: Event) -> None:
            if event.iteration == event.planned or event.seconds > shown[0] + 2:
                shown[0] = event.seconds
                say(f"{event.seconds:6.1f} s  {event.phase:<10}  {_describe(event)}")

        yield print_line
        return
    say((title, "bold"))
    columns = (SpinnerColumn(), TextColumn("{task.description:<10}"), BarColumn(12), TextColumn("{task.fields[note]}"))
    with Progress(*columns, TimeElapsedColumn(), console=console, transient=True, refresh_per_second=6) as bar:
        task = bar.add_task("starting", total=None, note="")

        def update(event: Event) -> None:
            done = min(event.iteration, 0.999 * event.planned)
            bar.update(task, description=event.phase, completed=done, total=event.planned, note=_describe(event))

        yield update


def _percent(fraction: float) -> str:
    return f"{100 * fraction:.2g}%" if fraction < 0.1 else f"{fraction:.0%}"


def show_table(rows: Sequence[Row]) -> None:
    header, *body = as_text(rows)
    table, console = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True), _console()
    for name in header:
        table.add_column(Text(name), overflow="fold")
    for cells in body:
        table.add_row(*map(Text, cells))
    console.print()
    console.print(table)
    console.print()


def _show_lines(lines: dict[str, str]) -> None:
    for name, text in lines.items():
        say(f"{name:<17}{text}")


def _show_notes(notes: Sequence[str]) -> None:
    for note in notes:
        say(("Note: ", "yellow"), note)


def _show_hedge(hedge: Record) -> None:
    spread = f"{hedge['profit_std']:.3g} hedged, {hedge['unhedged_profit_std']:.3g} unhedged"
    _show_lines({"cash": f"{hedge['cash']:.6g}", "profit's spread": spread})
    show_table(
        [
            {
                "ticker": row["ticker"],
                "delta": _interval(row["delta"], row["delta_error"]),
                "value": f"{row['value']:.6g}",
            }
            for row in hedge["holdings"][:_MOST_ROWS]
        ]
    )
    if len(hedge["holdings"]) > _MOST_ROWS:
        say(f"holdings.csv lists all {len(hedge['holdings'])}.")


def _show_endings(endings: Sequence[Record], matures: float) -> None:
    """Many dates are shown in runs."""
    run = math.ceil(len(endings) / _MOST_DATES)
    runs = [endings[first : first + run] for first in range(0, len(endings), run)]
    rows = [(f"{rows[-1]['time']:.4g}", sum(row["chance"] for row in rows)) for rows in runs]
    show_table([{"ends by": time, "chance": f"{chance:.1%}"} for time, chance in [*rows, ("matures", matures)]])


def show_result(record: Record, folder: Path) -> None:
    lines: dict[str, str] = {}
    value, error = record["value"], record["error"]
    if value is not None:
        lines["value"] = _interval(value, error)
        if error is not None:
            lines["95% interval"] = f"{value - error:.8g} to {value + error:.8g}"
        lines["reference"] = (
            "none for these parameters" if record["reference"] is None else f"{record['reference']:.8g}"
        )
        for name, key in (("relative error", "relative_error"), ("error of Z", "z_error")):
            if record[key] is not None:
                lines[name] = _percent(record[key])
        if losses := record["losses"]:
            lines["held-out loss"] = f"{losses['held_out']:.3g} ({losses['without_actor']:.3g} with Z = 0)"
        if accuracy := record["region_accuracy"]:
            lines["over the region"] = (
                f"u within {_percent(accuracy['value'])}, gradient {_percent(accuracy['gradient'])}"
            )
        lines["time"] = f"{record['seconds']:.2f} s"
    say(f"\n{'status':<17}", (record["status"], f"bold {_COLOURS[record['status']]}"))
    _show_lines(lines | {"folder": str(folder)} | record.get("terms", {}))
    if hedge := record.get("hedge"):
        _show_hedge(hedge)
    if endings := record.get("endings"):
        _show_endings(endings, record["matures"])
    _show_notes(record["notes"])
    if record["status"] != "ok" or not error:
        say(f"\n{record['message']}")


def show_job(record: Record, skipped: bool) -> None:
    settings = " ".join(f"{key}={item}" for key, item in record["overrides"].items())
    outcome = record["message"]
    if record["value"] is not None:
        outcome = f"{_interval(record['value'], record['error'])} " + (
            "(done before)" if skipped else f"in {record['seconds']:.1f} s"
        )
    say((f"{record['status']:<11}", _COLOURS[record["status"]]), f"{settings}: {outcome}")


def show_report(report: Report, folder: Path) -> None:
    # What all rows share is said once, so that the table fits a terminal.
    first, *rest = report.summary
    shared = {key: cell for key, cell in list(first.items())[:-3] if all(row[key] == cell for row in rest)}
    say("\n" + "  ".join(f"{key}={cell}" for key, cell in shared.items()))
    show_table([{key: cell for key, cell in row.items() if key not in shared} for row in report.summary])
    for run in [run for run in report.runs if run["status"] == "failed"][:_MOST_ROWS]:
        say(f"{run['folder']}: {run['message']}")
    distinct = list(dict.fromkeys(run["notes"] for run in report.runs if run["notes"]))
    _show_notes([*distinct[:_MOST_ROWS], *report.notes])
    say(f"Tables are in {folder}: results.csv and summary.md, .csv and .tex.")
