"""bsde-report: rebuild a sweep's tables and plots from its run folders."""

import argparse
from pathlib import Path

from bsde_rl.cli.display import show_report
from bsde_rl.cli.exits import clear_errors
from bsde_rl.cli.output import safe_output
from bsde_rl.runs.sweep import write_report


def main() -> None:
    parser = argparse.ArgumentParser(prog="bsde-report", description="Rebuild a sweep's tables and plots from disk.")
    parser.add_argument("folder", type=Path, metavar="SWEEP_FOLDER")
    folder = parser.parse_args().folder
    with safe_output(), clear_errors():
        show_report(write_report(folder), folder)
