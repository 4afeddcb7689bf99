# A call or put on correlated assets: see docs/basket.md.
defaults:
  - /schema/basket@_global_
  - _self_

assets: null
correlation: null
