"""The hedge of a basket option: what to hold today, and how holding it turns out."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bsde_rl.core.noise import Noise
from bsde_rl.core.paths import increments
from bsde_rl.equations.basket import Basket
from bsde_rl.errors import MOST_STEPS, InputError, require_count
from bsde_rl.solution import Solution


@dataclass(frozen=True)
class Hedge:
    """The portfolio of someone who has sold the option at its price."""

    shares: Tensor  # (d,): the deltas
    share_errors: Tensor  # (d,): 95% half-widths
    cash: float  # negative when borrowed
    profit: Tensor  # (paths,): at the horizon, with the hedge
    unhedged_profit: Tensor  # (paths,): with the premium left in the bank


@torch.no_grad()
def hedge(solution: Solution, paths: int = 2000, trades: int = 100, seed: int = 0) -> Hedge:
    """Rebalance to the network's deltas at evenly spaced dates, paying each rate on the cash as it falls due."""
    surface, problem, basket = solution.trained, solution.problem, solution.problem.equation
    if not isinstance(basket, Basket) or solution.value is None:
        raise InputError("Hedging needs the solution of a Basket.")
    require_count("paths", paths, most=10**6)
    require_count("trades", trades, most=MOST_STEPS)
    shares, errors = solution.refine_gradient(basket.x0)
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
