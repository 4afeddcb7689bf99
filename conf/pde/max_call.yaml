# A Bermudan call on the best of d independent assets.
defaults:
  - /schema/max_call@_global_
