# The tuned model: one set of defaults for every equation, and an error bar.
defaults:
  - /schema/actor_critic@_here_
