import logging
import os
import signal
import subprocess

from benchmarks.harness import command


def test_workers_end_with_a_killed_parent(project):
    project.equation(top="import time; print('started', flush=True); time.sleep(600)")
    arguments = command("bsde-solve", "-m", *project.settings, "launcher=joblib", "hydra.launcher.n_jobs=2")
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, start_new_session=True
    ) as parent:
        assert parent.stdout.readline() == "started\n"  # one worker is busy, and the other idle
        parent.kill()
        try:
            parent.communicate(timeout=120)  # the pipe closes when the last process that holds it has ended
        except subprocess.TimeoutExpired:
            os.killpg(parent.pid, signal.SIGKILL)
            raise


def test_the_slurm_script_asks_for_what_the_job_needs(project, monkeypatch):
    from submitit.core.utils import DelayedSubmission

    for name in ("srun", "sbatch"):
        project.write(f"bin/{name}", '#!/bin/sh\ncp "$1" script\necho no cluster here >&2\nexit 1\n')
        (project.folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.folder / 'bin'}:{os.environ['PATH']}")
    options = ("hydra.launcher.cpus_per_task=3", "hydra.launcher.gpus_per_node=1", "hydra.launcher.setup=[date]")
    assert "no cluster here" in project.sweep("launcher=slurm", *options, code=2).stderr
    lines = (project.folder / "script").read_text().splitlines()
    assert {"#SBATCH --cpus-per-task=3", "#SBATCH --gpus-per-node=1", "#SBATCH --requeue"} <= set(lines)
    assert "--cpus-per-task=3" in next(line for line in lines if line.startswith("srun"))
    (submitted,) = project.folder.glob("sweep/.submitit/*.pkl")
    assert DelayedSubmission.load(submitted)._timeout_countdown == 3

    project.sweep("N=0", code=1)  # a job sets up logging
    assert logging.getLogger("submitit").isEnabledFor(logging.INFO)
