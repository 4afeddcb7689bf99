"""Running moments of a sample, in plain numbers that a checkpoint can hold."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass
class Tally:
    count: int = 0
    shift: float = 0.0  # powers are taken about the first batch's mean, which avoids cancellation
    sums: list[float] = field(default_factory=lambda: [0.0] * 4)

    def add(self, sample: Tensor) -> None:
        if not self.count:
            self.shift = sample.mean().item()
        centred = sample.flatten() - self.shift
        square = centred.square()
        powers = torch.stack([centred, square, square * centred, square.square()]).sum(1).tolist()
        self.sums = [total + power for total, power in zip(self.sums, powers, strict=True)]
        self.count += len(centred)

    @property
    def mean(self) -> float:
        return self.shift + self.sums[0] / self.count if self.count else math.nan

    @property
    def variance(self) -> float:
        """The sample variance plus its own standard error, which matters when a few paths carry all of it."""
        if not all(map(math.isfinite, self.sums)):
            return math.inf
        first, second, third, fourth = (total / self.count for total in self.sums)
        variance = max(second - first**2, 0.0)
        central = fourth - 4 * third * first + 6 * second * first**2 - 3 * first**4
        return variance + math.sqrt(max(central - variance**2, 0.0) / self.count)
