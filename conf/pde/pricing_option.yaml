# A call spread on the best of d assets, with two interest rates.
defaults:
  - /schema/pricing_option@_global_
