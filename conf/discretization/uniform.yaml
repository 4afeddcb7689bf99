# Equal time steps, exact where the equation has an exact step.
defaults:
  - /schema/uniform@_here_
