"""One run's folder: who may write to it, and how a new result takes the place of an old one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from bsde_rl.errors import InputError
from bsde_rl.files.atomic import replacing
from bsde_rl.runs.inputs import file_digest
from bsde_rl.runs.record import JOB_FILE, RESULT_FILE, read_record

CHECKPOINT_FILE = "checkpoint.safetensors"
CONFIG_FILE = "config.yaml"
CONVERGENCE_PLOT = "convergence.png"
HEDGE_PLOT = "hedge.png"
HISTORY_FILE = "history.csv"
HOLDINGS_FILE = "holdings.csv"
SOLUTION_FILE = "solution.safetensors"
RERUN_FOLDER = ".rerun"  # where a run works while its folder holds a finished one
REPLACED_FOLDER = "replaced"  # where finished runs go when a new one takes their place

_FROM_ANY_RUN = (CONFIG_FILE, HISTORY_FILE, CONVERGENCE_PLOT)
_FROM_A_FINISHED_RUN = (SOLUTION_FILE, HOLDINGS_FILE, HEDGE_PLOT)
# In the order of copying. A checkpoint follows the job that vouches for it, and the result marks a copy as whole.
RUN_FILES = (JOB_FILE, CHECKPOINT_FILE, *_FROM_ANY_RUN, *_FROM_A_FINISHED_RUN, RESULT_FILE)


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold the folder against other runs. The system releases the lock if this process is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / ".lock", blocking=False))
        except Timeout as error:
            raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another folder.") from error
        except (OSError, NotImplementedError) as error:
            raise InputError(f"{folder} cannot be locked for writing: {error}") from error
        _refuse_foreign_files(folder)
        adopt_rerun(folder)  # in case one was killed while it moved in
        yield


def _has_value(folder: Path) -> bool:
    return (read_record(folder) or {}).get("value") is not None


def _refuse_foreign_files(folder: Path) -> None:
    if _has_value(folder) or (folder / JOB_FILE).exists():
        return
    if found := [name for name in RUN_FILES if name != RESULT_FILE and os.path.lexists(folder / name)]:
        raise InputError(
            f"{folder / found[0]} is not from a run of bsde-solve, and this run could replace it. "
            "Move it, or choose another folder."
        )


def is_finished(folder: Path) -> bool:
    if (read_record(folder) or {}).get("parameters") is not None:  # its solver returned, perhaps with a failed network
        return _has_value(folder)
    return _has_value(folder) or any((folder / name).exists() for name in _FROM_A_FINISHED_RUN)


def holds_work(folder: Path) -> bool:
    return is_finished(folder) or (folder / CHECKPOINT_FILE).exists()


def workplace(folder: Path) -> Path:
    """Where a new run may write without touching a finished one."""
    place = folder / RERUN_FOLDER if is_finished(folder) else folder
    place.mkdir(exist_ok=True)
    return place


def clear_attempt(place: Path, keep_checkpoint: bool) -> None:
    """Remove what an unfinished run left in a workplace."""
    for name in (SOLUTION_FILE, RESULT_FILE, *_FROM_ANY_RUN, *(() if keep_checkpoint else (CHECKPOINT_FILE, JOB_FILE))):
        (place / name).unlink(missing_ok=True)


def copy_file(source: Path, target: Path) -> None:
    with replacing(target) as scratch:
        shutil.copyfile(source, scratch)


def _set_aside(folder: Path) -> None:
    """Copy the run to a shelf named after its result, which an interrupted replacement has not yet changed."""
    names = [name for name in RUN_FILES if (folder / name).exists()]
    shelf = folder / REPLACED_FOLDER / file_digest(folder / names[-1])
    if not (shelf / names[-1]).exists():
        shelf.mkdir(parents=True, exist_ok=True)
        for name in names:
            copy_file(folder / name, shelf / name)


def adopt_rerun(folder: Path) -> None:
    """If the rerun has a value, set the old run aside and move the new one in. Safe to repeat after a kill."""
    rerun = folder / RERUN_FOLDER
    if not _has_value(rerun):
        return
    if is_finished(folder):
        _set_aside(folder)
    (folder / CHECKPOINT_FILE).unlink(missing_ok=True)
    for name in RUN_FILES:
        if (rerun / name).exists():
            copy_file(rerun / name, folder / name)
        else:
            (folder / name).unlink(missing_ok=True)
    discard_rerun(folder)


def discard_rerun(folder: Path) -> None:
    if (rerun := folder / RERUN_FOLDER).exists():
        (rerun / RESULT_FILE).unlink(missing_ok=True)  # first, so that half a rerun is never adopted
        shutil.rmtree(rerun)


def run_folders(top: Path) -> list[Path]:
    """Every run at or below this folder, less those that are replaced or waiting to replace another."""
    homes = {path.parent for name in (JOB_FILE, RESULT_FILE) for path in top.rglob(name)}
    replaced = {home for home in homes if home.parent.name == REPLACED_FOLDER and home.parent.parent in homes}
    return sorted(home for home in homes - replaced if home.name != RERUN_FOLDER)
