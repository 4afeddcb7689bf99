# An autocallable note on correlated assets: see docs/contracts.md.
defaults:
  - /schema/autocall@_global_
  - _self_

assets: null
correlation: null

# For what the file of assets leaves open. A column is a heading, or a position from 1.
columns:
  ticker: null
  spot: null
  volatility: null
  weight: null
  dividend: null
ignore: []
decimal: null  # point or comma
percent: null  # whether 0.22 under a heading with % means 0.22%
