# The default values stand in bsde_rl/settings.py and bsde_rl/equations/parameters.py, and come in
# through the `schema` entries. `bsde-solve --cfg job` prints them; docs/configuration.md explains them.
defaults:
  - schema/config
  - _self_
  - pde: hjb
  - model: actor_critic
  - optimizer: for_${model}
  - discretization: for_${model}
  - optional preset: ${pde}_${model}
  - launcher: null
  - override hydra/job_logging: disabled
  - override hydra/hydra_logging: disabled

hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}-${pde.name}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}-sweep
    subdir: "" # each job names its folder after its settings, which is what lets a sweep resume
  output_subdir: null
  job:
    name: bsde-solve
  # Hydra's logs are off, but submitit's says why a job was stopped or requeued.
  job_logging:
    disable_existing_loggers: false
  hydra_logging:
    disable_existing_loggers: false
  callbacks:
    sweep:
      _target_: bsde_rl.cli.solve.Sweep
