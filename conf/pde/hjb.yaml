# Hamilton-Jacobi-Bellman: f = -lam |z|^2 / 2, g = ln((1 + |x|^2) / 2).
defaults:
  - /schema/hjb@_global_
