"""Users' numbers, in whatever container, as tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from bsde_rl.errors import InputError


def as_float64(name: str, numbers: Any) -> Tensor:
    """A copy on the CPU, free of the caller's graph, inference mode and later edits."""
    if isinstance(numbers, Tensor):
        return numbers.detach().to("cpu", torch.float64, copy=True)
    try:
        return torch.from_numpy(np.array(numbers, dtype=np.float64, order="C"))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be numbers, in a tensor, an array or lists of equal length: {error}") from error
