"""The hedge of a basket option: what to hold today, and how holding it turns out."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bsde_rl.equations.basket import Basket
from bsde_rl.errors import MOST_STEPS, InputError, require_count
from bsde_rl.isolation import isolated
from bsde_rl.margins import QUANTILE
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import stream
from bsde_rl.paths.rollout import idle, rollout, rows_at_once
from bsde_rl.problem.problem import Problem, slopes
from bsde_rl.settings import UNIFORM
from bsde_rl.solution import Solution

_PATHS_STREAM, _DELTAS_STREAM = 300, 301
_DELTA_PATHS, _DELTA_NUMBERS, _FEWEST_BATCHES = 2**20, 2**25, 32  # about half a second


@dataclass(frozen=True)
class Hedge:
    """The portfolio of someone who has sold the option at its price."""

    shares: Tensor  # (d,): the deltas
    share_errors: Tensor  # (d,): 95% half-widths
    cash: float  # negative when borrowed
    profit: Tensor  # (paths,): at the horizon, with the hedge
    unhedged_profit: Tensor  # (paths,): with the premium left in the bank


def _deltas_today(problem: Problem, interest: float, noise: Noise) -> tuple[Tensor, Tensor]:
    """The mean slope of the discounted payoff in the spots, and its 95% half-width.

    A basket reaches T in one exact step, so this is cheaper and sharper than correcting the network's gradient.
    """
    rows, grid, means = rows_at_once(problem), make_grid(problem, 1), []
    for _ in range(max(_FEWEST_BATCHES, min(_DELTA_PATHS, _DELTA_NUMBERS // problem.dim) // rows)):
        with torch.enable_grad():
            x = problem.x0.repeat(1, rows, 1).requires_grad_()
            *_, last = rollout(problem, grid, x, stream(problem, grid, rows, noise), idle)
            means.append(slopes(problem.terminal(last.end), x)[0][0].double().mean(0))
    batches = torch.stack(means).cpu() * math.exp(-interest * problem.horizon)
    return batches.mean(0), QUANTILE * batches.std(0) / len(batches) ** 0.5


@isolated()
def hedge(solution: Solution, paths: int = 2000, trades: int = 100, seed: int = 0) -> Hedge:
    """Rebalance to the network's deltas at evenly spaced dates, paying each rate on the cash as it falls due."""
    function, basket = solution.trained, solution.problem.equation
    if not isinstance(basket, Basket) or solution.value is None or not function.knows_u:
        raise InputError("Hedging needs the solution of a Basket by model=actor_critic.")
    function.require_unchanged()
    problem = replace(solution.problem, discretization=UNIFORM)
    require_count("paths", paths, most=10**6)
    require_count("trades", trades, most=MOST_STEPS)
    shares, errors = _deltas_today(problem, basket.rate, Noise(problem.device, seed, _DELTAS_STREAM))
    grid, x = make_grid(problem, trades), problem.x0.repeat(1, paths, 1)
    increments = stream(problem, grid, paths, Noise(problem.device, seed, _PATHS_STREAM))
    dividends, wealth = x.new_tensor(basket.dividends), grid.dt.new_full((1, paths), solution.value)
    for step in rollout(problem, grid, x, increments, idle):
        held = function.read(step.t, step.x).gradient if step.index else shares.to(x)
        cash = wealth - (held * step.x).sum(-1)
        interest = torch.where(cash > 0, wealth.new_tensor(basket.lend), basket.borrow)
        wealth = cash * (interest * step.dt).exp() + (held * (dividends * step.dt).exp() * step.end).sum(-1)
    payoff = problem.terminal(step.end)[0]
    banked = solution.value * math.exp(basket.lend * basket.horizon)
    return Hedge(
        shares,
        errors,
        solution.value - float(shares @ basket.x0),
        (wealth[0] - payoff).cpu(),
        (banked - payoff.double()).cpu(),
    )
