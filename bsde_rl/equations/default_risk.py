"""A claim on the worst of d assets whose issuer may default (Han, Jentzen and E 2018, PNAS 115)."""

import torch
from torch import Tensor

from bsde_rl.equations import parameters
from bsde_rl.equations.benchmark import Benchmark, Lognormal
from bsde_rl.errors import require_number


class DefaultRisk(parameters.DefaultRisk, Benchmark, Lognormal):
    def _set_up(self) -> None:
        super()._set_up()
        require_number("pde.high_value", self.high_value, above=self.low_value)

    def origin(self) -> Tensor:
        return torch.full((self.dim,), self.spot, dtype=torch.float64)

    def driver(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        safety = ((y - self.low_value) / (self.high_value - self.low_value)).clamp(0, 1)
        intensity = self.high_intensity + (self.low_intensity - self.high_intensity) * safety
        return -((1 - self.recovery) * intensity + self.rate) * y

    def terminal(self, x: Tensor) -> Tensor:
        return x.amin(-1)

    def reference(self) -> float | None:
        """Good to 0.001: a long run of the tuned model, inside multilevel Picard's interval."""
        return 57.292 if self.as_published else None

    def published_reference(self) -> float | None:
        return 57.300 if self.as_published else None
