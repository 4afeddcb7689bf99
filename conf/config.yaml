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
  callbacks:
    sweep:
      _target_: bsde_rl.cli.solve.Sweep
  help:
    template: |
      bsde-solve: solve a nonlinear parabolic PDE at one point or over a region, with an error bar.

      Usage:
        bsde-solve pde=hjb d=100 tolerance=1e-4
        bsde-solve pde=custom pde.source=my_equation.py:MyEquation pde.my_argument=2
        bsde-solve pde=basket pde.assets=assets.csv pde.correlation=correlation.csv
        bsde-solve -m pde=hjb N=10,20,40 seed=0,1,2        (a sweep, with tables and plots)

      Main keys:
        pde              hjb, allen_cahn, burgers, reaction_diffusion, quadratic_gradients,
                         pricing_option, default_risk, barenblatt, linear_quadratic, basket, custom
        model            actor_critic (tuned, with an error bar), actor_critic_paper, dbsde
        tolerance        wanted half-width of the 95% interval, relative to the value
        d, N             dimension, and time steps in training; each equation brings its own
        seed             the same seed gives the same result
        device           auto, cpu or cuda
        region.lower     with region.upper: train once for every start in this box
        optimizer        soap, adam or sgd; each model brings its own
        discretization   graded, uniform or euler; each model brings its own
        launcher         for sweeps: joblib (this machine's cores) or slurm
        hydra.run.dir    the run's folder; naming it again resumes (hydra.sweep.dir for a sweep)

      The exit code is 0 when the status is ok, 1 when it is inaccurate or failed, and 2 for bad input.

      These settings would be used:
      $CONFIG
