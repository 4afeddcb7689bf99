# @package _global_
# One Slurm array task for each job. Add hydra.launcher.partition=... and the like for your cluster.
# For a GPU, add hydra.launcher.gpus_per_node=1 (or hydra.launcher.gres=gpu:1) and device=cuda.
defaults:
  - override /hydra/launcher: submitit_slurm

threads: ${hydra:launcher.cpus_per_task}

hydra:
  launcher:
    cpus_per_task: 2
    mem_gb: 4
    timeout_min: 60
    max_num_timeout: 3 # a job that runs out of time is requeued this often, and goes on from its checkpoint
    additional_parameters:
      requeue: true # some clusters forbid it unless the job asks
