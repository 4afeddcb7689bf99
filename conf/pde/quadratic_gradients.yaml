# A driver that is quadratic in z, solved by sin((T - t + |x|^2 / d)^power).
defaults:
  - /schema/quadratic_gradients@_global_
