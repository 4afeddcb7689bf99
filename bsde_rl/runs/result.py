"""Writing a solve's outcome: the value and the solution first, and then whatever else can be had."""

import platform
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from bsde_rl import __version__
from bsde_rl.runs.causes import cause_of
from bsde_rl.runs.extras import EXTRAS
from bsde_rl.runs.folder import CHECKPOINT_FILE, SOLUTION_FILE, adopt_rerun
from bsde_rl.runs.inputs import Files
from bsde_rl.runs.record import RESULT_FILE, Record, failed_record, write_record
from bsde_rl.solution import Solution
from bsde_rl.storage import write_solution

_EXTRAS_PENDING = "The run ended before its reference, plots and other extras were done."


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C and a plain kill take effect when the block ends."""
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, lambda number, _: caught.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


@contextmanager
def _noting_failure(record: Record, what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        record["notes"].append(f"{what} failed: {cause_of(error)}")


def _solved_record(job: Record, solution: Solution) -> Record:
    problem = solution.problem
    return failed_record(job, solution.message) | {
        "status": solution.status,
        "value": solution.value,
        "error": solution.error,
        "network_value": solution.network_value,
        "seconds": solution.seconds,
        "parameters": solution.parameters,
        "published_reference": None,
        "published_relative_error": None,
        "iterations": solution.history[-1].iteration if solution.history else 0,
        "error_sources": solution.error_sources,
        "losses": solution.losses,
        "region_accuracy": solution.region_accuracy and asdict(solution.region_accuracy),
        "device": str(problem.device),
        "threads": solution.diagnostics.threads,
        "versions": {
            "bsde_rl": __version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "numpy": np.__version__,
        },
        "notes": list(job["notes"]),
        "complete": False,
    }


def write_result(folder: Path, place: Path, job: Record, solution: Solution, files: Files) -> Record:
    """Finish a run that worked in `place`. Only a value moves on to `folder`. `files` grows if an extra reads more."""
    with _uninterrupted():
        record = _solved_record(job | {"files": files}, solution)
        if solution.can_save:
            with _noting_failure(record, "Saving the solution"):
                write_solution(place / SOLUTION_FILE, solution.stored())
        saved = not solution.can_save or (place / SOLUTION_FILE).exists()
        write_record(place / RESULT_FILE, record | {"notes": [*record["notes"], _EXTRAS_PENDING]})
        if solution.value is not None:
            adopt_rerun(folder)
            place = folder
    for what, extra in EXTRAS.items():
        with _noting_failure(record, what):
            extra(place, solution, record)
    with _noting_failure(record, f"Adding the extras to {RESULT_FILE}"):
        record["complete"] = saved and solution.value is not None
        write_record(place / RESULT_FILE, record)
        if saved and solution.status != "inaccurate":  # from which a larger budget goes on
            (place / CHECKPOINT_FILE).unlink(missing_ok=True)
    return record
