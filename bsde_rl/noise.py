"""Seeded random numbers that leave torch's global generator alone."""

import numpy as np
import torch
from torch import Tensor


class Noise:
    """One stream for each key, so that a resumed run draws what an unbroken one would have."""

    def __init__(self, device: torch.device, *key: int) -> None:
        self.device, self.key = device, key
        self.generator = torch.Generator("cuda" if device.type == "cuda" else "cpu")
        # SeedSequence ignores trailing zeros, hence the length.
        self.generator.manual_seed(int(np.random.SeedSequence([*key, len(key)]).generate_state(1, np.uint64)[0]))

    def branch(self, *key: int) -> "Noise":
        return Noise(self.device, *self.key, *key)

    def normal(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        # Drawing in float32 is several times faster, and its 24 bits are ample for a random number.
        return torch.randn(shape, generator=self.generator, device=self.device, dtype=torch.float32).to(dtype)

    def uniform(self, *shape: int, dtype: torch.dtype = torch.float64) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device, dtype=dtype)
