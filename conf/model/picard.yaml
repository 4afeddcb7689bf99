# Multilevel Picard: a second opinion with its own error bar, and no network.
defaults:
  - /schema/picard@_here_
