# Allen-Cahn: f = y - y^3, g = 1 / (2 + 0.4 |x|^2).
defaults:
  - /schema/allen_cahn@_global_
