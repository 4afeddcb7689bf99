"""result.json: what it holds, and reading it back as plain data."""

import json
import platform
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bsde_rl import __version__
from bsde_rl.errors import InputError
from bsde_rl.methods import ActorCritic

if TYPE_CHECKING:
    from bsde_rl.solution import Solution

FORMAT = 1
RESULT_FILE = "result.json"
JOB_FILE = "job.json"  # written first: which run the folder belongs to
MEASURES = ("value", "error", "network_value", "reference", "relative_error", "seconds", "parameters", "z_error")

Record = dict[str, Any]


def failed_record(job: Record, cause: str) -> Record:
    return {"format": FORMAT, "status": "failed", "message": cause} | dict.fromkeys(MEASURES) | job


def solved_record(job: Record, solution: "Solution") -> Record:
    import numpy as np  # reports read records without loading any of these
    import torch

    from bsde_rl.analysis.references import references
    from bsde_rl.analysis.z_error import z_error
    from bsde_rl.checks.machine import useful_threads

    problem = solution.problem
    reference, published = references(problem.equation)

    def relative_to(truth: float | None) -> float | None:
        return abs(solution.value / truth - 1) if truth and solution.value is not None else None

    return failed_record(job, solution.message) | {
        "status": solution.status,
        "value": solution.value,
        "error": solution.error,
        "network_value": solution.network_value,
        "reference": reference,
        "relative_error": relative_to(reference),
        "seconds": solution.seconds,
        "parameters": solution.parameters,
        "z_error": z_error(solution),
        "published_reference": published,
        "published_relative_error": relative_to(published),
        "iterations": solution.history[-1].iteration if solution.history else 0,
        "error_sources": solution.error_sources,
        "losses": solution.losses,
        "region_accuracy": solution.region_accuracy and asdict(solution.region_accuracy),
        "device": str(problem.device),
        "threads": useful_threads(problem) if job["model"] == ActorCritic.name else torch.get_num_threads(),
        "versions": {
            "bsde_rl": __version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "numpy": np.__version__,
        },
    }


def _read_json(path: Path) -> Record:
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    if not isinstance(record, dict) or not isinstance(record.get("format"), int) or "fingerprint" not in record:
        raise InputError(f"{path} was not written by bsde-solve.")
    if record["format"] != FORMAT:
        raise InputError(f"{path} has format {record['format']}, but this release reads {FORMAT}. Upgrade bsde_rl.")
    return record


def read_record(folder: Path) -> Record | None:
    """The folder's result; a failed one if its run began and left none that can be read; None if none began."""
    job = _read_json(folder / JOB_FILE) if (folder / JOB_FILE).exists() else None
    if not (folder / RESULT_FILE).exists():
        return job and failed_record(job, "The run did not finish: it was killed, or is still going.")
    try:
        return _read_json(folder / RESULT_FILE)
    except InputError as error:
        if job is None:
            raise
        return failed_record(job, str(error))
