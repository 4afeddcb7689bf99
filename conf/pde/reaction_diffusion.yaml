# Reaction-diffusion with an oscillating solution.
defaults:
  - /schema/reaction_diffusion@_global_
