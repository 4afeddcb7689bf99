"""What Hydra's launchers need, but have no config key for."""

import os
import threading
import time
from typing import Any

from omegaconf import DictConfig, flag_override

from bsde_rl.errors import InputError

_SECONDS_BETWEEN_LOOKS = 0.5  # an orphan holds its folder's lock, which should be free before the user can retype


def follow_parent(parent: int) -> None:
    """End this worker when the process that started it has gone, however that died."""

    def wait() -> None:
        while os.getppid() == parent:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        os._exit(1)

    threading.Thread(target=wait, daemon=True).start()


def _is(launcher: Any, kind: str) -> bool:
    return launcher._target_.endswith(f".{kind}Launcher")


def complete_launcher(launcher: DictConfig) -> None:
    """Both plugins pass keys that they do not know on to the library behind them."""
    with flag_override(launcher, ["struct", "readonly"], False):
        if _is(launcher, "Joblib"):
            target = f"{__name__}.{follow_parent.__name__}"
            launcher.initializer = {"_target_": target, "_partial_": True, "parent": os.getpid()}
        elif _is(launcher, "Slurm") and launcher.cpus_per_task is not None:
            # In Slurm 22.05 srun does not inherit this from sbatch.
            launcher.srun_args = [f"--cpus-per-task={launcher.cpus_per_task}", *launcher.get("srun_args", ())]


def refuse_idle_launcher(launcher: Any) -> None:
    if _is(launcher, "Slurm"):
        raise InputError("launcher=slurm submits sweeps only, so this would run here. Add -m, even for a single job.")
