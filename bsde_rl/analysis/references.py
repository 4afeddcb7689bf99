"""The answers that an equation supplies, for reports."""

import torch

from bsde_rl.core.constants import MatchConstants
from bsde_rl.core.equation import Equation
from bsde_rl.history import finite


def references(equation: Equation) -> tuple[float | None, float | None]:
    """The right value of u(0, x0) and the published one, computed in float64 on the CPU. None where unknown."""
    with MatchConstants(torch.float64, torch.device("cpu")):
        right, published = equation.reference(), equation.published_reference()
    return None if right is None else finite(float(right)), None if published is None else finite(float(published))
