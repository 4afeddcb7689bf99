# Equal time steps, always by the Euler scheme.
defaults:
  - uniform
  - _self_

euler: true
