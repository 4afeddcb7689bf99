# Linear-quadratic control: f = -lam |z|^2 / 2, g = |x|^2.
defaults:
  - /schema/linear_quadratic@_global_
