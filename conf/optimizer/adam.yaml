# Adam, at the model's learning rate unless optimizer.lr is given.
defaults:
  - /schema/adam@_here_
