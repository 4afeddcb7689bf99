"""The built-in equations' parameters and their defaults. The config group `pde` is made from these classes.

`dim` and `steps` are the config's `d` and `N`. This module does not import torch.
"""

from dataclasses import dataclass
from typing import Any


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


@dataclass(eq=False)
class MaxCall(Parameters):
    dim: int = 5
    horizon: float = 3.0
    dates: int = 9
    spot: float = 100.0
    strike: float = 100.0
    rate: float = 0.05
    dividend: float = 0.1
    volatility: float = 0.2
    uneven: bool = False  # asset i has the volatility 0.1 + i / 2d instead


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
    exercise: Any = "european"  # or "american", a list of times, or a number of evenly spaced dates
    barrier: float | None = None
    knock: str = "out"  # or "in". With no "down-and-" or "up-and-", the barrier's side is seen from the start.
    barrier_dates: Any = "continuous"
    rebate: float = 0.0  # paid when knocked out, or at the horizon if never knocked in


@dataclass(eq=False, kw_only=True)
class Autocall:
    """The note's terms, with levels in percent of the starting prices. Its market comes from two files."""

    steps: int = 20
    average: str = "worst"
    horizon: float = 3.0
    dates: Any = None  # a list of times, or a number of evenly spaced dates; None is quarterly
    call_level: float = 100.0
    coupon: float = 2.5  # for each date
    coupon_level: float | None = None  # at which it is paid on its date; with None, all are paid when called
    protection: float = 70.0
    protection_dates: Any = "final"  # or "continuous", a list, or a number
    lend: float = 0.04
    borrow: float | None = None  # None is the rate of lending


CONTRACTS = {"basket": Contract, "autocall": Autocall}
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
    "max_call": MaxCall,
}
