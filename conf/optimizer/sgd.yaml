# Gradient descent with momentum and clipping, at its own rate.
defaults:
  - /schema/sgd@_here_
