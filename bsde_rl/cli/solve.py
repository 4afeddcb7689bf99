"""bsde-solve: one run, or a sweep with -m."""

import os
import re
import sys
from contextlib import chdir
from pathlib import Path
from typing import Any, ClassVar

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, OverrideParseException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from bsde_rl import __version__
from bsde_rl.cli.arguments import for_hydra, swept_keys
from bsde_rl.cli.exits import NOT_OK, JobNotInTables, clear_errors
from bsde_rl.cli.launchers import complete_launcher, refuse_idle_launcher
from bsde_rl.cli.output import safe_output
from bsde_rl.cli.schema import register
from bsde_rl.errors import InputError

# Hydra's own help copies the config store for every group, which takes half a second.
_HELP = """bsde-solve: solve a nonlinear parabolic PDE at one point or over a region, with an error bar.

Usage:
  bsde-solve pde=hjb d=100 tolerance=1e-4
  bsde-solve pde=custom pde.source=my_equation.py:MyEquation pde.my_argument=2
  bsde-solve pde=basket pde.assets=assets.csv pde.correlation=correlation.csv
  bsde-solve -m pde=hjb N=10,20,40 seed=0,1,2        (a sweep, with tables and plots)

Main keys:
  pde                 hjb, allen_cahn, burgers, reaction_diffusion, quadratic_gradients,
                      pricing_option, default_risk, barenblatt, linear_quadratic, max_call,
                      basket, autocall, custom
  model               actor_critic (tuned, with an error bar), picard (a second opinion),
                      actor_critic_paper, dbsde, custom
  tolerance           wanted half-width of the 95% interval, relative to the value
  absolute_tolerance  the same in the value's own units; either one will do
  time_limit          seconds, after which the best interval so far is returned
  d, N                dimension, and time steps in training; each equation brings its own
  seed                the same seed gives the same result
  device              auto, cpu or cuda
  region.lower        with region.upper: train once for every start in this box
  optimizer           soap, adam or sgd; each model brings its own
  discretization      graded, uniform or euler; each model brings its own
  launcher            for sweeps: joblib (this machine's cores) or slurm
  hydra.run.dir       the run's folder; naming it again resumes (hydra.sweep.dir for a sweep)

The exit code is 0 when the status is ok, 1 when it is inaccurate or failed, and 2 for bad input.

Add --cfg job to see every setting without running, or --hydra-help for Hydra's own flags."""


class Sweep(Callback):
    """Prepares a sweep, and tells the main process where it is, so that its tables are built however it ends."""

    folders: ClassVar[list[Path]] = []

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        from bsde_rl.runs.sweep import refuse_foreign_tables

        with clear_errors():  # Hydra would turn the exception into a warning
            refuse_foreign_tables(Path(config.hydra.sweep.dir))
        complete_launcher(config.hydra.launcher)
        self.folders.append(Path(config.hydra.sweep.dir))


def _task(config: DictConfig, swept: set[str]) -> None:
    from bsde_rl.cli.run import Run  # not needed for --help

    # Paths mean what they meant on the command line, whatever hydra.job.chdir says.
    with chdir(HydraConfig.get().runtime.cwd), safe_output():
        run = Run(config, swept)
        if run.sweeping:
            run.in_sweep()
            return
        with clear_errors():  # before Hydra can add a line of its own
            refuse_idle_launcher(HydraConfig.get().launcher)
            if run.alone()["status"] != "ok":
                sys.exit(NOT_OK)


def _explain(error: BaseException) -> str:
    """Hydra's message, less the parts that describe its own insides or advise adding an unknown key."""
    text = str(error).split("Config search path:")[0]
    if unknown := re.match(r"Could not override '(.*?)'", text):
        return f"there is no setting named {unknown[1]} for this pde and model. See bsde-solve --help."
    if isinstance(error, OverrideParseException):
        return f"cannot read {error.override}. Text with special characters needs inner quotes, as in KEY=\"'a (b)'\"."
    if isinstance(error.__cause__, OmegaConfBaseException):
        text += f": {error.__cause__}"
    lines = [line.strip() for line in text.splitlines() if not re.match(r"\s*(full_key|\w+_type|See http)", line)]
    return " ".join(filter(None, lines))


def _launch(arguments: list[str]) -> bool:
    """Whether every job's outcome is in its folder."""
    swept = swept_keys(arguments)

    def task(config: DictConfig) -> None:
        _task(config, swept)

    sys.argv[1:] = arguments
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors, and they are reported below
    try:
        hydra.main(config_path="pkg://bsde_rl.conf", config_name="config", version_base="1.3")(task)()
    except JobNotInTables:
        return False
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(_explain(error)) from error
    except Exception as error:
        if isinstance(error, InputError | OSError) or not Sweep.folders:
            raise
        raise InputError(f"the launcher stopped: {error}\nThe same command resumes the sweep.") from error
    return True


def _report(folder: Path) -> bool:
    """Whether the folder holds runs, and all are ok."""
    from bsde_rl.cli.display import show_report
    from bsde_rl.runs.folder import run_folders
    from bsde_rl.runs.sweep import write_report

    if not run_folders(folder):
        return False
    report = write_report(folder)
    show_report(report, folder)
    return all(run["status"] == "ok" for run in report.runs)


def main() -> None:
    with safe_output(), clear_errors():
        if {"--help", "-h"} & set(sys.argv[1:]):
            print(_HELP)
            return
        if "--version" in sys.argv[1:]:
            print(f"bsde_rl {__version__}")
            return
        register()
        Sweep.folders.clear()
        try:
            recorded = _launch(for_hydra(sys.argv[1:]))
        finally:
            all_ok = all(map(_report, Sweep.folders))
        if not (recorded and all_ok):
            sys.exit(NOT_OK)
