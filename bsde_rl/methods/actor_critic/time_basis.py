"""The functions of time on which the networks' coefficients depend."""

import torch
from torch import Tensor

_POLYNOMIALS, _LAYERS = 7, 3
TIME_TERMS = _POLYNOMIALS + _LAYERS


def time_basis(t: Tensor, horizon: float) -> Tensor:
    """Chebyshev polynomials in the square root of the time left, the scale on which a kink smooths out.

    Damping the high orders slows their learning, which keeps the gradient at t = 0 from wobbling. The last
    terms are layers at T, each six times thinner than the one before, such as a strong control makes.
    """
    order = torch.arange(_POLYNOMIALS, device=t.device, dtype=t.dtype)
    left = (1 - t[:, None] / horizon).clamp(0, 1)
    polynomials = ((2 * left.sqrt() - 1).acos() * order).cos() / (1 + order / 2) ** 2
    return torch.cat([polynomials, 0.3 / (1 + 8 * 6 ** order[:_LAYERS] * left)], 1)
