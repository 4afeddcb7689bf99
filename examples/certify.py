"""An error bar for a formula: a rough approximation to the HJB benchmark, corrected with no training."""

from bsde_rl import certify
from bsde_rl.equations import HJB

equation = HJB(dim=100)


def mean_field(t, x):
    """g at the mean of |X_T|^2, which leaves out both its spread and the control."""
    return ((1 + x.square().sum(-1) + 2 * equation.dim * (equation.horizon - t)) / 2).log()


solution = certify(equation, mean_field)
print(f"the formula gives {solution.network_value:.5f}")
print(f"u(0, x0) = {solution.value:.5f} ± {solution.error:.1g} ({solution.status}); exactly 4.59016")
