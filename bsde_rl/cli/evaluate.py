"""bsde-eval: a saved solution at each row of a table."""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from bsde_rl.cli.exits import NOT_OK, clear_errors
from bsde_rl.cli.sources import build_equation, load_class
from bsde_rl.errors import InputError
from bsde_rl.files.atomic import replacing
from bsde_rl.runs.folder import RUN_FILES
from bsde_rl.runs.record import read_record
from bsde_rl.settings import DEVICE


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bsde-eval", description="Write u and its gradient for each row, as CSV.")
    parser.add_argument("folder", type=Path, metavar="RUN_FOLDER")
    parser.add_argument("points", type=Path, help="a table with the columns x1 to xd, and optionally t (else t = 0)")
    parser.add_argument("-o", "--output", type=Path, help="write to this file instead of standard output")
    parser.add_argument("--refine", action="store_true", help="add a corrected value and its 95%% error to each row")
    parser.add_argument("--tolerance", type=float, help="for --refine; by default the run's")
    parser.add_argument("--source", metavar="FILE.py:Class", help="your equation, for a run of pde=custom")
    parser.add_argument("--network", metavar="FILE.py:Class", help="your network, for a run with model.network")
    parser.add_argument("--device", default=DEVICE)
    table = parser.add_argument_group("how to read the points", "A column is a heading, or a position from 1.")
    table.add_argument("--columns", type=_names, default=[], metavar="A,B,...", help="the coordinates, in order")
    table.add_argument("--time-column", metavar="COLUMN", help="the time, in the horizon's units")
    table.add_argument(
        "--ignore", type=_names, action="extend", default=[], metavar="A,B,...", help="columns to leave out"
    )
    table.add_argument("--no-header", action="store_true", help="the first row of numbers is a point")
    table.add_argument("--decimal", choices=("point", "comma"), help="the decimal mark, for numbers such as 1,040")
    return parser


def _protect_inputs(options: argparse.Namespace) -> None:
    inputs = {options.folder / name: "a file of the run" for name in (*RUN_FILES, ".lock")}
    if options.points.is_file():  # a terminal may be both read and written
        inputs[options.points] = "the points"
    for source in filter(None, (options.source, options.network)):
        inputs[Path(source.rpartition(":")[0]).expanduser()] = "your code"
    for path, role in inputs.items():
        if os.path.realpath(path) == os.path.realpath(options.output) or _same_file(path, options.output):
            raise InputError(f"--output would overwrite {role}, {path}. Choose another name.")


def _same_file(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)


@contextmanager
def _opened(path: Path | None) -> Iterator[BinaryIO]:
    # Replacing the file that the shell opened as standard output would undo its >>.
    if path is None or _same_file(path, Path("/dev/stdout")):
        yield sys.stdout.buffer
    else:
        with replacing(path) as scratch, scratch.open("wb") as file:
            yield file


def _tell(note: str) -> None:
    print(f"Note: {note}", file=sys.stderr)


def main() -> None:
    options = _parser().parse_args()
    with clear_errors():
        from bsde_rl.api import load
        from bsde_rl.files.points import Layout
        from bsde_rl.runs.evaluation import write_values  # torch is not needed for --help

        if options.output:
            _protect_inputs(options)
        equation = None
        if options.source:
            record = read_record(options.folder) or {}
            pde = record.get("equation", {}) | {"name": "custom", "source": options.source}
            equation = build_equation(pde, record.get("d"))
        solution = load(
            options.folder, equation, options.device, options.network and load_class(options.network, "network")
        )
        layout = Layout(options.columns, options.time_column, options.ignore, options.no_header, options.decimal)
        with _opened(options.output) as output:
            counts = write_values(solution, options.points, output, options.refine, options.tolerance, layout, _tell)
    if counts.uncovered:
        print(
            f"Warning: {counts.uncovered} of {counts.rows} rows lie outside what was trained, and have covered=false. "
            "Solve with a region that holds them.",
            file=sys.stderr,
        )
    if counts.unrefined:
        print(f"{counts.unrefined} refined rows did not meet the tolerance: see the column status.", file=sys.stderr)
        sys.exit(NOT_OK)
