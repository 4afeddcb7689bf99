"""The built-in equations' parameters and their defaults. The config group `pde` is made from these classes.

`dim` and `steps` are the config's `d` and `N`. This module does not import torch.
"""

from dataclasses import dataclass


@dataclass(eq=False)
class Parameters:
    dim: int = 100
    steps: int = 20
    horizon: float = 1.0

    def __post_init__(self) -> None:
        """The equation that mixes these parameters in sets itself up here."""


@dataclass(eq=False)
class HJB(Parameters):
    lam: float = 1.0


@dataclass(eq=False)
class LinearQuadratic(Parameters):
    dim: int = 10
    horizon: float = 0.25
    lam: float = 1.0
    start: float = 1.0


@dataclass(eq=False)
class AllenCahn(Parameters):
    horizon: float = 0.3


@dataclass(eq=False)
class Burgers(Parameters):
    dim: int = 50
    steps: int = 30
    horizon: float = 0.2


@dataclass(eq=False)
class ReactionDiffusion(Parameters):
    steps: int = 30
    level: float = 1.6


@dataclass(eq=False)
class QuadraticGradients(Parameters):
    steps: int = 30
    power: float = 0.4


@dataclass(eq=False)
class PricingOption(Parameters):
    horizon: float = 0.5
    spot: float = 100.0
    growth: float = 0.06
    volatility: float = 0.2
    lend: float = 0.04
    borrow: float = 0.06
    low_strike: float = 120.0
    high_strike: float = 150.0


@dataclass(eq=False)
class DefaultRisk(Parameters):
    steps: int = 40
    spot: float = 100.0
    growth: float = 0.02
    volatility: float = 0.2
    rate: float = 0.02
    recovery: float = 2 / 3
    high_intensity: float = 0.2  # of default, when the value is below low_value
    low_intensity: float = 0.02  # when it is above high_value
    low_value: float = 50.0
    high_value: float = 70.0


@dataclass(eq=False)
class Barenblatt(Parameters):
    steps: int = 50
    volatility: float = 0.4
    rate: float = 0.05


@dataclass(eq=False, kw_only=True)
class Contract:
    """The basket's terms. Its market comes from two files."""

    steps: int = 20
    payoff: str = "call"
    average: str = "arithmetic"
    strike: float = 100.0
    horizon: float = 1.0
    lend: float = 0.04
    borrow: float = 0.06


BENCHMARKS: dict[str, type[Parameters]] = {
    "hjb": HJB,
    "allen_cahn": AllenCahn,
    "burgers": Burgers,
    "reaction_diffusion": ReactionDiffusion,
    "quadratic_gradients": QuadraticGradients,
    "pricing_option": PricingOption,
    "default_risk": DefaultRisk,
    "barenblatt": Barenblatt,
    "linear_quadratic": LinearQuadratic,
}
