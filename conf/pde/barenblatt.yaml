# Black-Scholes-Barenblatt with g = |x|^2.
defaults:
  - /schema/barenblatt@_global_
