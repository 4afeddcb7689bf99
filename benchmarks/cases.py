"""Fixed problems with known answers, each standing for a kind of fault that solvers have."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from benchmarks.formula import Formula
from bsde_rl import Equation
from bsde_rl.equations import HJB, LinearQuadratic

CORRELATION = [[1, 0.5, 0.2], [0.5, 1, -0.3], [0.2, -0.3, 1]]
VOLATILITIES = [0.2, 0.3, 0.25]


def call(spot: float = 100.0, notional: float = 1.0) -> Formula:
    def black_scholes(t: Tensor, x: Tensor) -> Tensor:
        spread = 0.2 * (1 - t).sqrt()
        above = ((x[:, 0] / 100).log() + 0.07 * (1 - t)) / spread
        strike = 100 * (-0.05 * (1 - t)).exp()
        return notional * (x[:, 0] * torch.special.ndtr(above) - strike * torch.special.ndtr(above - spread))

    return Formula(
        [spot],
        1.0,
        drift=lambda t, x: 0.05 * x,
        diffuse=lambda t, x, dw: 0.2 * x * dw,
        driver=lambda t, x, y, z: -0.05 * y,
        terminal=lambda x: notional * (x[:, 0] - 100).relu(),
        exact=black_scholes,
    )


def exchange(correlation: float, answer: float) -> Formula:
    loadings = torch.tensor([[0.2, 0.3 * correlation], [0, 0.3 * math.sqrt(1 - correlation**2)]])
    return Formula(
        [100, 100],
        1.0,
        answer=answer,
        drift=lambda t, x: 0.05 * x,
        diffuse=lambda t, x, dw: x * (dw @ loadings),
        driver=lambda t, x, y, z: -0.05 * y,
        terminal=lambda x: (x[:, 0] - x[:, 1]).relu(),
    )


def two_rate_spread() -> Formula:
    return Formula(
        [100],
        0.25,
        answer=2.9585,
        uncertainty=3e-4,
        drift=lambda t, x: 0.05 * x,
        diffuse=lambda t, x, dw: 0.2 * x * dw,
        driver=lambda t, x, y, z: -0.01 * y - 0.2 * z[:, 0] + 0.05 * (5 * z[:, 0] - y).relu(),
        terminal=lambda x: (x[:, 0] - 95).relu() - 2 * (x[:, 0] - 105).relu(),
    )


def funded_basket(side: int, answer: float, growth: float = 0.08) -> Formula:
    """The full two-rate driver under a real-world drift. The holdings p solve V'p = z."""
    factor = torch.tensor(VOLATILITIES)[:, None] * torch.linalg.cholesky(torch.tensor(CORRELATION))
    total = torch.linalg.solve(factor, torch.ones(3))
    return Formula(
        [100] * 3,
        1.0,
        answer=answer,
        drift=lambda t, x: growth * x,
        diffuse=lambda t, x, dw: x * (dw @ factor.T),
        driver=lambda t, x, y, z: -0.04 * y - (growth - 0.04) * (z @ total) + 0.02 * (z @ total - y).relu(),
        terminal=lambda x: (side * (x.log().mean(1).exp() - 100)).relu(),
    )


CASES: dict[str, Callable[[], Equation]] = {
    "lq_d1": lambda: LinearQuadratic(dim=1, start=0.0),
    "lq_d10": LinearQuadratic,
    **{f"hjb_lam{lam}": lambda lam=lam: HJB(lam=lam) for lam in (10, 40, 50)},
    **{f"hjb_d{dim}": lambda dim=dim: HJB(dim=dim) for dim in (1, 2, 10, 1000)},
    "zero_value": lambda: Formula([0] * 100, 1.0, answer=0.0, terminal=lambda x: 10 * x.sum(1)),
    **{f"call_notional_{size:g}": lambda size=size: call(notional=size) for size in (1e-4, 1e4)},
    **{f"call_spot_{spot}": lambda spot=spot: call(spot) for spot in (90, 100, 110)},
    "exchange_negative": lambda: exchange(-0.5, 17.25280),
    "exchange_independent": lambda: exchange(0.0, 14.30653),
    "exchange_positive": lambda: exchange(0.5, 10.52432),
    "forward_bias": lambda: Formula(
        [1], 1.0, answer=math.e, diffuse=lambda t, x, dw: x * dw, terminal=lambda x: x[:, 0] ** 2
    ),
    "backward_bias": lambda: Formula(
        [0], 1.0, answer=math.e, driver=lambda t, x, y, z: y, terminal=lambda x: torch.ones(len(x))
    ),
    "two_rate_spread": two_rate_spread,
    "funded_call": lambda: funded_basket(1, 8.23618),
    "funded_put": lambda: funded_basket(-1, 5.20441),
}


def fast_oscillation() -> Formula:
    """Cole-Hopf undoes the logarithm, and the waves average to nothing."""
    return Formula(
        [0.1] * 10,
        1.0,
        answer=-math.log(1.05),
        driver=lambda t, x, y, z: -z.square().sum(1) / 2,
        terminal=lambda x: -(1.05 + (25 * x).cos().sum(1).sin() * (25 * x).sin().sum(1).sin()).log(),
    )


def blow_up() -> Formula:
    """u is at least 1 / (1 - (T - t)), so there is no solution at t = 0."""
    return Formula([0, 0], 2.0, driver=lambda t, x, y, z: y * y, terminal=lambda x: 1.1 + 0.1 * x[:, 0].sin())


TOO_HARD: dict[str, Callable[[], Equation]] = {"fast_oscillation": fast_oscillation, "blow_up": blow_up}
