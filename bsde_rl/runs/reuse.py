"""When an earlier run's result or checkpoint may stand in for new work. Each rule compares two job records."""

from collections.abc import Iterable
from pathlib import Path

from bsde_rl.runs.folder import CHECKPOINT_FILE
from bsde_rl.runs.inputs import unchanged
from bsde_rl.runs.record import Record, read_job

BUDGET_KEY = "model.budget"


def _same_inputs(earlier: Record, job: Record) -> bool:
    return earlier.get("code") == job["code"] and unchanged(earlier["files"], job["files"])


def _budget(job: Record) -> float:
    return job.get("budget") or 0.0


def _command(job: Record) -> Record:
    return {key: item for key, item in job["overrides"].items() if key not in (BUDGET_KEY, "threads")}


def is_done(earlier: Record, job: Record) -> bool:
    """For a sweep, in which the name of the folder vouches for the settings."""
    return earlier.get("complete", False) and _same_inputs(earlier, job)


def is_repeat(earlier: Record, job: Record) -> bool:
    """Whether the job asks the earlier one's question with no smaller a budget, perhaps of another release."""
    same_settings = (earlier.get("settings"), earlier["seed"]) == (job["settings"], job["seed"])
    if earlier.get("code") != job["code"]:  # releases differ in their keys and defaults
        same_settings = same_settings or _command(earlier) == _command(job)
    same_files = "files" not in earlier or unchanged(earlier["files"], job["files"])
    return same_settings and same_files and _budget(earlier) <= _budget(job)


def can_resume(folder: Path, job: Record) -> bool:
    earlier = read_job(folder) if (folder / CHECKPOINT_FILE).exists() else None
    return earlier is not None and earlier.get("code") == job["code"] and is_repeat(earlier, job)


def with_smaller_budgets(folders: Iterable[Path], job: Record) -> list[Path]:
    """The folders from whose checkpoints the job can go on, the furthest first."""
    budgets = {folder: _budget(read_job(folder) or {}) for folder in folders if can_resume(folder, job)}
    return sorted((folder for folder in budgets if budgets[folder] < _budget(job)), key=lambda home: -budgets[home])
