"""Problems with dates, exercise, boundaries and jumps whose values are known."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from benchmarks.formula import Formula
from bsde_rl import Absorb, Equation, Exercise, Jumps, Payment, Reflect, Update


def geometric(x: Tensor) -> Tensor:
    return x[:, 0] if x.shape[1] == 1 else x.log().mean(-1).exp()


def call(strike: float, level: Callable[[Tensor], Tensor] = geometric) -> Callable[[Tensor], Tensor]:
    return lambda x: (level(x) - strike).relu()


def put(strike: float, level: Callable[[Tensor], Tensor] = geometric) -> Callable[[Tensor], Tensor]:
    return lambda x: (strike - level(x)).relu()


def evenly(count: int, horizon: float) -> list[float]:
    return [horizon * index / count for index in range(1, count + 1)]


def market(
    payoff: Callable[[Tensor], Tensor],
    events: Sequence[Any],
    answer: float | None,
    *,
    rate: float,
    volatility: float | Tensor,
    horizon: float = 1.0,
    dividend: float = 0.0,
    dim: int = 1,
    spot: float = 100.0,
    correlation: float = 0.0,
    uncertainty: float = 0.0,
) -> Formula:
    """Lognormal assets with one correlation, written with no exact step, as a user would."""
    own = math.sqrt(1 - correlation)
    common = math.sqrt(1 + (dim - 1) * correlation) - own

    def diffuse(t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        return volatility * x * (own * dw + common * dw.mean(-1, keepdim=True) if correlation else dw)

    return Formula(
        [spot] * dim,
        horizon,
        answer=answer,
        uncertainty=uncertainty,
        drift=lambda t, x: (rate - dividend) * x,
        diffuse=diffuse,
        driver=lambda t, x, y, z: -rate * y,
        terminal=payoff,
        events=events,
    )


def exercisable(payoff: Callable[[Tensor], Tensor], dates: list[float] | None, answer: float, **terms: Any) -> Formula:
    return market(payoff, [Exercise(lambda t, x: payoff(x), dates)], answer, **terms)


def max_call(dim: int, lower: float, upper: float, volatility: float | Tensor = 0.2) -> Formula:
    """The interval is that of Becker, Cheridito and Jentzen."""
    terms = {"rate": 0.05, "dividend": 0.1, "volatility": volatility, "horizon": 3.0, "dim": dim}
    payoff = call(100, lambda x: x.amax(-1))
    return exercisable(payoff, evenly(9, 3), (lower + upper) / 2, uncertainty=(upper - lower) / 2, **terms)


def heston_put(spot: float, answer: float) -> Formula:
    def diffuse(t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        shocks = torch.stack([x[:, 0] * dw[:, 0], 0.9 * (0.1 * dw[:, 0] + 0.99**0.5 * dw[:, 1])], -1)
        return x[:, 1:].clamp(min=0).sqrt() * shocks

    return Formula(
        [spot, 0.0625],
        0.25,
        answer=answer,
        drift=lambda t, x: torch.stack([0.1 * x[:, 0], 5 * (0.16 - x[:, 1])], -1),
        diffuse=diffuse,
        driver=lambda t, x, y, z: -0.1 * y,
        terminal=lambda x: (10 - x[:, 0]).relu(),
        events=[Exercise(lambda t, x: (10 - x[:, 0]).relu())],
    )


def merton(payoff: Callable[[Tensor], Tensor], american: bool, answer: float) -> Formula:
    events: list[Any] = [Jumps(0.1, lambda t, x, mark: x * (0.45 * mark - 0.9).expm1(), 1)]
    events += [Exercise(lambda t, x: payoff(x))] * american
    compensation = 0.1 * math.expm1(0.45**2 / 2 - 0.9)
    return market(payoff, events, answer, rate=0.05, dividend=compensation, volatility=0.15, horizon=0.25)


def autocall() -> Formula:
    called = Absorb(lambda t, x: 100 - x[:, 0], lambda t, x: 100 + 10 * t, evenly(8, 2))
    terms = {"rate": 0.03, "volatility": 0.25, "horizon": 2.0}
    return market(lambda x: torch.where(x[:, 0] < 70, x[:, 0], 100.0), [called], 97.6598, **terms)


def _plain_call(events: Sequence[Any], answer: float) -> Formula:
    return market(call(100), events, answer, rate=0.05, volatility=0.2)


def cube(dim: int, horizon: float, answer: float) -> Formula:
    events = [Absorb(lambda t, x: torch.cat([1 - x, 1 + x], -1))]
    return Formula([0.0] * dim, horizon, answer=answer, terminal=lambda x: torch.ones_like(x[:, 0]), events=events)


def exit_time(dim: int, radius: float = 0.0) -> Formula:
    return Formula(
        [radius] + [0.0] * (dim - 1),
        math.inf,
        answer=(1 - radius**2) / dim,
        driver=lambda t, x, y, z: torch.ones_like(y),
        events=[Absorb(lambda t, x: 1 - x.square().sum(-1))],
    )


def elliptic_ball(dim: int = 50) -> Formula:
    """Of Nüsken and Richter. u = exp(|x|^2)."""

    def driver(t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        square = x.square().sum(-1)
        return -2 * y * (2 * square + dim) + ((2 * square).exp() - y**2).sin()

    events = [Absorb(lambda t, x: 1 - x.norm(dim=-1), math.e)]
    return Formula([0.0] * dim, math.inf, answer=1, diffuse=lambda t, x, dw: 2**0.5 * dw, driver=driver, events=events)


def reflected_cube() -> Formula:
    events = [Reflect(lambda t, x: torch.cat([x, 1 - x], -1))]
    return Formula([0.25] * 10, 0.1, answer=4.316873, terminal=lambda x: (math.pi * x).cos().sum(-1), events=events)


_PUT = {"rate": 0.06, "volatility": 0.2, "spot": 36.0}
_GEOMETRIC_CALL = {"rate": 0.0, "dividend": 0.02, "volatility": 0.25, "correlation": 0.75, "horizon": 2.0}

EVENT_CASES: dict[str, Callable[[], Equation]] = {
    "max_call_2": lambda: max_call(2, 13.880, 13.910),
    "max_call_5": lambda: max_call(5, 26.138, 26.174),
    "max_call_20": lambda: max_call(20, 51.549, 51.803),
    "max_call_100": lambda: max_call(100, 83.357, 83.862),
    "max_call_500": lambda: max_call(500, 116.210, 116.685),
    "max_call_uneven": lambda: max_call(50, 227.247, 228.605, 0.1 + torch.arange(1, 51) / 100),
    "bermudan_put": lambda: exercisable(put(40), evenly(50, 1), 4.477811, **_PUT),
    "american_put": lambda: exercisable(put(40), None, 4.486674, **_PUT),
    "geometric_put": lambda: exercisable(
        put(100), evenly(12, 1), 7.012376, rate=0.05, dividend=0.01, volatility=0.3, correlation=0.4, dim=20
    ),
    "american_7": lambda: exercisable(call(100), None, 10.25983, dim=7, **_GEOMETRIC_CALL),
    "american_100": lambda: exercisable(call(100), None, 9.93524, dim=100, **_GEOMETRIC_CALL),
    "heston_at_once": lambda: heston_put(8, 2),
    "heston_put": lambda: heston_put(10, 0.52003),
    "merton_call": lambda: merton(call(100), False, 4.391246),
    "merton_put": lambda: merton(put(100), True, 3.24124),
    "autocall": autocall,
    "monthly_barrier": lambda: _plain_call([Absorb(lambda t, x: x[:, 0] - 90, dates=evenly(12, 1))], 9.5734),
    "cash_dividend": lambda: _plain_call([Update(lambda t, x: (x - 5).relu(), [0.5])], 7.77404),
    "quarterly_payments": lambda: _plain_call([Payment(lambda t, x: x[:, 0] / 100, evenly(4, 1))], 14.450584),
    "down_and_out": lambda: _plain_call([Absorb(lambda t, x: x[:, 0] - 90)], 8.665472),
    "geometric_barrier": lambda: market(
        call(100),
        [Absorb(lambda t, x: geometric(x) - 85)],
        9.009861,
        rate=0.05,
        volatility=0.3,
        correlation=0.5,
        dim=50,
    ),
    "rebate": lambda: market(
        call(100),
        [Absorb(lambda t, x: 105 - x[:, 0], 3)],
        2.3580,
        rate=0.08,
        dividend=0.04,
        volatility=0.25,
        horizon=0.5,
    ),
    "cube": lambda: cube(10, 0.2, 0.594373),
    "exit_time_2": lambda: exit_time(2, 0.5),
    "exit_time_50": lambda: exit_time(50),
    "elliptic_ball": elliptic_ball,
    "reflected_cube": reflected_cube,
}
