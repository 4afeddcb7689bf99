"""bsde-eval: a saved solution at each row of a table."""

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

from bsde_rl.cli.exits import NOT_OK, clear_errors
from bsde_rl.cli.sources import build_equation
from bsde_rl.errors import InputError
from bsde_rl.files.atomic import replacing
from bsde_rl.runs.record import read_record
from bsde_rl.settings import DEVICE


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="bsde-eval", description="Write u and its gradient for each row, as CSV.")
    parser.add_argument("folder", type=Path, metavar="RUN_FOLDER")
    parser.add_argument("points", type=Path, help="a table with the columns x1 to xd, and optionally t (else t = 0)")
    parser.add_argument("-o", "--output", type=Path, help="write to this file instead of standard output")
    parser.add_argument("--refine", action="store_true", help="add a corrected value and its 95%% error to each row")
    parser.add_argument("--tolerance", type=float, help="for --refine; by default the run's")
    parser.add_argument("--source", metavar="FILE.py:Class", help="your equation, for a run of pde=custom")
    parser.add_argument("--device", default=DEVICE)
    return parser


def main() -> None:
    options = _parser().parse_args()
    with clear_errors(), ExitStack() as stack:
        from bsde_rl.api import load
        from bsde_rl.runs.evaluation import write_values  # torch is not needed for --help

        if options.output and options.output.resolve() == options.points.resolve():
            raise InputError(f"--output would overwrite the points in {options.points}.")
        equation = None
        if options.source:
            record = read_record(options.folder) or {}
            pde = record.get("equation", {}) | {"name": "custom", "source": options.source}
            equation = build_equation(pde, record.get("d"))
        solution = load(options.folder, equation, options.device)
        output = sys.stdout.buffer
        if options.output:
            output = stack.enter_context(stack.enter_context(replacing(options.output)).open("wb"))
        counts = write_values(solution, options.points, output, options.refine, options.tolerance)
    if counts.uncovered:
        print(
            f"Warning: {counts.uncovered} of {counts.rows} rows lie outside what was trained, and have covered=false. "
            "Solve with a region that holds them.",
            file=sys.stderr,
        )
    if counts.unrefined:
        print(f"{counts.unrefined} refined rows did not meet the tolerance: see the column status.", file=sys.stderr)
        sys.exit(NOT_OK)
