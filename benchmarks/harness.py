"""What the measurements share: running the commands, and writing a table where it can be found."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bsde_rl.cli.display import say, show_table
from bsde_rl.runs.formats import Row, write_tables
from bsde_rl.runs.inputs import own_code
from bsde_rl.runs.sweep import read_runs

OUTPUTS = Path("outputs")
_GO_BETWEEN = """
import resource, subprocess, sys, time
began = time.perf_counter()
code = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, code)
"""


class Process(NamedTuple):
    seconds: float
    megabytes: float  # peak resident memory
    code: int


def command(name: str, *arguments: object) -> list[str]:
    return [str(Path(sys.executable).with_name(name)), *map(str, arguments)]


def timed(arguments: Sequence[str]) -> Process:
    """Through a small go-between, because a child's peak memory starts from its parent's."""
    report = subprocess.run([sys.executable, "-S", "-c", _GO_BETWEEN, *arguments], stdout=subprocess.PIPE, check=True)
    seconds, kilobytes, code = report.stdout.split()
    return Process(float(seconds), int(kilobytes) / 1024, int(code))


def sweep(folder: Path, *overrides: str) -> list[Row]:
    """Run or resume a sweep, and return its folder's runs of today's code. A run that is not ok is a result too."""
    finished = subprocess.run(command("bsde-solve", "-m", *overrides, f"hydra.sweep.dir={folder}"), check=False)
    if finished.returncode not in (0, 1):
        sys.exit(finished.returncode)
    return [run for run in read_runs(folder)[0] if run["code"] == own_code()]


def choices(key: str, values: Sequence[object]) -> str:
    return f"{key}={','.join(map(str, values))}"


def publish(stem: Path, shown: Sequence[Row], numbers: Sequence[Row] | None = None) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    write_tables(stem, shown, numbers)
    show_table(shown)
    say(f"Written to {stem}.md, .csv and .tex.")


def percent(fraction: float | None, digits: int = 2) -> str:
    return "" if fraction is None else f"{float(f'{100 * fraction:.{digits}g}'):g}%"


def root_mean_square(numbers: Sequence[float]) -> float:
    return (sum(number**2 for number in numbers) / len(numbers)) ** 0.5
