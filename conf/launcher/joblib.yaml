# @package _global_
# One worker for each core. joblib shares the cores among the workers, so fewer workers get more threads each.
defaults:
  - override /hydra/launcher: joblib

hydra:
  launcher:
    n_jobs: -1
    batch_size: 1
