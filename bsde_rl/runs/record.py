"""result.json: what it holds, and reading it back as plain data."""

import json
import math
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from bsde_rl.errors import InputError
from bsde_rl.files.atomic import write_json

FORMAT = 1
RESULT_FILE = "result.json"
JOB_FILE = "job.json"  # written first: which run the folder, and its checkpoint, belong to
MEASURES = ("value", "error", "network_value", "reference", "relative_error", "seconds", "parameters", "z_error")

Record = dict[str, Any]


def failed_record(job: Record, cause: str) -> Record:
    return {"format": FORMAT, "status": "failed", "message": cause, "notes": []} | dict.fromkeys(MEASURES) | job


def _for_json(item: Any) -> Any:
    """Anything at all as strict JSON, which has no infinity: that becomes {"float": "inf"}."""
    if item is None or isinstance(item, bool):
        return item
    if isinstance(item, dict):
        return {_for_json(str(key)): _for_json(part) for key, part in item.items()}
    if isinstance(item, list | tuple):
        return list(map(_for_json, item))
    if isinstance(item, Integral):
        return int(item)
    if isinstance(item, Real):
        return float(item) if math.isfinite(item) else {"float": str(float(item))}
    return str(item).encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8


def _from_json(item: dict[str, Any]) -> Any:
    return float(item["float"]) if len(item) == 1 and item.get("float") in ("inf", "-inf", "nan") else item


def write_record(path: Path, record: Record) -> None:
    write_json(path, _for_json(record))


def _read_json(path: Path) -> Record:
    try:
        record = json.loads(path.read_text(encoding="utf-8"), object_hook=_from_json)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    if not isinstance(record, dict) or not isinstance(record.get("format"), int) or "fingerprint" not in record:
        raise InputError(f"{path} was not written by bsde-solve.")
    if record["format"] != FORMAT:
        raise InputError(f"{path} has format {record['format']}, but this release reads {FORMAT}. Upgrade bsde_rl.")
    return record


def read_job(folder: Path) -> Record | None:
    return _read_json(folder / JOB_FILE) if (folder / JOB_FILE).exists() else None


def read_record(folder: Path) -> Record | None:
    """The folder's result; a failed one if its run began and left none that can be read; None if none began."""
    job = read_job(folder)
    if not (folder / RESULT_FILE).exists():
        return job and failed_record(job, "The run did not finish: it was killed, or is still going.")
    try:
        return _read_json(folder / RESULT_FILE)
    except InputError as error:
        if job is None:
            raise
        return failed_record(job, str(error))
