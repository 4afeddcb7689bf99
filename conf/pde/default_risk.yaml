# A claim on the worst of d assets, with default risk.
defaults:
  - /schema/default_risk@_global_
