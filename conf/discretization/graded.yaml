# Time steps that shrink towards T, exact where the equation has an exact step.
defaults:
  - /schema/graded@_here_
