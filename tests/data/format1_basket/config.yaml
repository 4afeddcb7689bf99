pde:
  name: basket
  payoff: put
  average: arithmetic
  strike: 100.0
  horizon: 1.0
  lend: 0.04
  borrow: 0.06
  assets: examples/assets.csv
  correlation: examples/correlation.csv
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
d: 4
seed: 0
tolerance: 0.005
device: auto
threads: null
region:
  lower: null
  upper: null
