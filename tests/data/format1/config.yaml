pde:
  name: linear_quadratic
  horizon: 0.25
  lam: 1.0
  start: 1.0
model:
  kind: ActorCritic
  iterations: 160
  batch: 64
  learning_rate: 0.03
  width: 32
  budget: 100.0
optimizer:
  kind: Soap
  lr: null
  momentum: 0.8
  square_decay: 0.95
discretization:
  kind: Discretization
  grading: 1.5
  euler: false
'N': 20
d: 2
seed: 0
tolerance: 0.005
device: auto
threads: null
region:
  lower: -1.5
  upper: 1.5
