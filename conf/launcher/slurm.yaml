# @package _global_
# One Slurm array task for each job. Add hydra.launcher.partition=... and the like for your cluster.
defaults:
  - override /hydra/launcher: submitit_slurm

threads: ${hydra:launcher.cpus_per_task}

hydra:
  launcher:
    cpus_per_task: 2
    mem_gb: 4
    timeout_min: 60
