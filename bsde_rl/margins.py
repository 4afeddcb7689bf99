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
SLOWEST_SLOW_RATIO = 0.85  # the same where order 1/2 is expected: about order 1/4
UNSURE_ORDER = 0.15  # of the last difference counts at order 1/2 even if the fit is perfect, as it may be by chance
UNSURE_AT_A_BOUNDARY = 0.6  # of the extrapolation: a term of order 3/2 there can pass for one of order 1
SIGNIFICANT = 2  # standard errors that a difference must stand clear of noise

# The network's remainder.
SMALL_REMAINDER = 0.005  # of the value, or of the variation of u if that is less: below it, later terms are negligible
SMALL_ENTROPY = 0.008  # beyond it the best policy may go where ours rarely does, and later terms matter too
MOST_LATER_TERMS = 3.0  # times the remainder. At lam = 40, one Newton step saw a fifth of the gap on `hjb`.
UNCANCELLED = 2.0  # times the remainder's variance over the variation of u: the next term, if this one cancels
JUMP_LATER_TERMS = 2.0  # times the remainder, where the driver jumps: Newton's method then converges only linearly
REMAINDER_GRID = 1.5  # times training's steps, or the part of the network's error that is the grid's would not show
GRID_BOUND_ENTROPY = 5e-4  # a remainder with more entropy than this is measured again on a grid twice as fine
NUDGE = 0.15  # of the typical move over the time left: slopes are differences over it, with a bias of its square
DATED_NUDGE = 0.4  # of the move up to the next date, where a path's value may jump: a short one is mostly noise

# Rare events. A reach is in standard deviations of the noise along a ray.
FIRST_REACH = 2.5  # the first look's paths pass it often enough
LAST_REACH = 6.5  # five, and room for a ray that is not quite the fastest way
LAST_REACH_IF_STEERED = 10.0  # a policy pulls scouts back, and a better strategy outweighs its own rarity
LAST_REACH_IF_CONSTANT = 30.0  # where all paths agree, any find is the whole answer
STANDS_OUT = 5.0  # standard deviations of plain paths' corrections
MOST_SCOUTED_AXES = 1000  # scouting every axis costs d squared

# Stopping.
CLEAR_CHOICE = 2.5  # standard errors by which nested paths must tell two choices apart before no more are sent
EVEN_CHOICES = 0.25  # of the measured choices are picked whatever the critic thinks of them
DIFFUSING_WAIT, ABRUPT_WAIT = 0.25, 0.5  # of a period's carry: what stopping only on dates loses, to first order
UNSURE_WAIT = 0.8  # of that loss, over the root of the dates. On random puts and calls the law was off by 0.7 at most.
OVERSHOOT = (
    0.9  # of |Z| times a period's root, lost at a kink: a walk's mean overshoot, 0.58, and room for kinks missed
)
COSTLY_DELAY = 0.5  # of the margins that the critic sees at earlier stops, which a later stop must first make up
