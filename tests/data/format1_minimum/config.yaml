pde:
  name: default_risk
  horizon: 1.0
  spot: 100.0
  growth: 0.02
  volatility: 0.2
  rate: 0.02
  recovery: 0.6666666666666666
  high_intensity: 0.2
  low_intensity: 0.02
  low_value: 50.0
  high_value: 70.0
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
'N': 40
d: 6
seed: 0
tolerance: 0.005
device: auto
threads: null
region:
  lower: null
  upper: null
