# Adam in the eigenbasis of each weight matrix's gradients, at the model's learning rate.
defaults:
  - /schema/soap@_here_
