# One network for each time step. conf/preset holds its published settings for each benchmark.
defaults:
  - /schema/dbsde@_here_
