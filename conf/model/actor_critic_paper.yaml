# The paper's own model. conf/preset holds its settings for each benchmark.
defaults:
  - /schema/actor_critic_paper@_here_
