"""The numbers that keep the interval valid. Changing one calls for `make calibrate`.

Every other named number in the solvers only saves time: a poor choice makes a run slower or `inaccurate`.
"""

QUANTILE = 1.96  # standard errors in a 95% interval
SAMPLING_SHARE = 2 / 3  # of the tolerance at most: three standard errors, so that a miss beyond it is rare
NEAR_ZERO = 0.05  # a value below this share of the payoff's size is judged against that share
UNSETTLED = 0.25  # of the value. Biases beyond it rest on series that may not converge, so there is no answer.
ROUNDING = 4  # units in the last place of the value

# Sampling.
FIRST_PATHS = 384  # on each grid, before its variance is believed
LEAST_LEVEL_SHARE = 0.1  # of the base's work goes to each difference, so that rare events show there too
UNSEEN = 3  # an event that n paths never met may still have probability 3 / n

# The time step.
RESOLVED = 0.02  # of the variation of u: while halving the step moves the value more, no order can be read
SLOWEST_RATIO = 0.75  # of one difference to the one before: a little slower than order 1/2, which has 0.71
SIGNIFICANT = 2  # standard errors that a difference must stand clear of noise

# The network's remainder.
SMALL_REMAINDER = 0.005  # of the value, or of the variation of u if that is less: below it, later terms are negligible
MOST_LATER_TERMS = 3.0  # times the remainder. At lam = 40, one Newton step saw a fifth of the gap on `hjb`.
UNCANCELLED = 2.0  # times the remainder's variance over the variation of u: the next term, if this one cancels
REMAINDER_GRID = 1.5  # times training's steps, or the part of the network's error that is the grid's would not show
NUDGE = 0.15  # of the typical move over the time left: slopes are differences over it, with a bias of its square
