"""The hedge of a basket option: what to hold today, and how holding it turns out."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from bsde_rl.core.noise import Noise
from bsde_rl.core.paths import increments, rows_in_cache, time_grid
from bsde_rl.core.problem import Problem, slopes
from bsde_rl.equations.basket import Basket
from bsde_rl.errors import MOST_STEPS, InputError, require_count
from bsde_rl.estimation.estimator import QUANTILE
from bsde_rl.solution import Solution


@dataclass(frozen=True)
class Hedge:
    """The portfolio of someone who has sold the option at its price."""

    shares: Tensor  # (d,): the deltas
    share_errors: Tensor  # (d,): 95% half-widths
    cash: float  # negative when borrowed
    profit: Tensor  # (paths,): at the horizon, with the hedge
    unhedged_profit: Tensor  # (paths,): with the premium left in the bank


def _deltas_today(problem: Problem, rate: float, noise: Noise) -> tuple[Tensor, Tensor]:
    """The mean slope of the discounted payoff in the spots, and its 95% half-width.

    A basket reaches T in one exact step, so this is cheaper and sharper than correcting the network's gradient.
    """
    rows, (start, end) = rows_in_cache(problem), time_grid(problem, 1)
    means = []
    for _ in range(max(32, min(2**20, 2**25 // problem.dim) // rows)):
        with torch.enable_grad():
            x = problem.x0.repeat(1, rows, 1).requires_grad_()
            final = problem.grouped("exact_step", start, x, end, increments(problem, end, rows, noise))
            means.append(slopes(problem.grouped("terminal", final), x)[0][0].double().mean(0))
    batches = torch.stack(means).cpu() * math.exp(-rate * problem.horizon)
    return batches.mean(0), QUANTILE * batches.std(0) / len(batches) ** 0.5


@torch.no_grad()
def hedge(solution: Solution, paths: int = 2000, trades: int = 100, seed: int = 0) -> Hedge:
    """Rebalance to the network's deltas at evenly spaced dates, paying each rate on the cash as it falls due."""
    surface, problem, basket = solution.trained, solution.problem, solution.problem.equation
    if not isinstance(basket, Basket) or solution.value is None:
        raise InputError("Hedging needs the solution of a Basket.")
    require_count("paths", paths, most=10**6)
    require_count("trades", trades, most=MOST_STEPS)
    shares, errors = _deltas_today(problem, basket.rate, Noise(problem.device, seed, 301))
    noise, x = Noise(problem.device, seed, 300), problem.x0.repeat(1, paths, 1)
    dt = x.new_full((1,), basket.horizon / trades, dtype=torch.float64)
    reinvested = (x.new_tensor(basket.dividends) * dt).exp()
    wealth = dt.new_full((1, paths), solution.value)
    for trade in range(trades):
        held = surface.agent(trade * dt, x)[0].gradient if trade else shares.to(x)
        cash = wealth - (held * x).sum(-1)
        x = problem.step(trade * dt, x, dt, increments(problem, dt, paths, noise))
        wealth = cash * (torch.where(cash > 0, basket.lend, basket.borrow) * dt).exp() + (held * reinvested * x).sum(-1)
    payoff = problem.grouped("terminal", x)[0]
    banked = solution.value * (basket.lend * trades * dt).exp()
    return Hedge(
        shares, errors, solution.value - float(shares @ basket.x0), (wealth[0] - payoff).cpu(), (banked - payoff).cpu()
    )
