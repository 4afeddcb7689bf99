"""The hedge of a contract on a market: what to hold today, and how holding it turns out."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bsde_rl.analysis.deltas import deltas_today
from bsde_rl.analysis.endings import decided, opened
from bsde_rl.checks.machine import limited_threads
from bsde_rl.equations.market import Market
from bsde_rl.errors import MOST_STEPS, InputError, require_count
from bsde_rl.function import Function
from bsde_rl.isolation import isolated
from bsde_rl.methods.actor_critic.surface import Surface
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import stream
from bsde_rl.paths.rollout import Decision, Step, idle, rollout
from bsde_rl.problem.agenda import Listed
from bsde_rl.problem.events import Event, Switch
from bsde_rl.settings import UNIFORM
from bsde_rl.solution import Solution

_PATHS_STREAM = 300


@dataclass(frozen=True)
class Hedge:
    """The portfolio of someone who has sold the option at its price."""

    shares: Tensor  # (d,): the deltas
    share_errors: Tensor  # (d,): 95% half-widths
    cash: float  # negative when borrowed
    profit: Tensor  # (paths,): at the horizon, with the hedge
    unhedged_profit: Tensor  # (paths,): with the premium left in the bank


def _drawn(item: Listed[Event]) -> Listed[Event]:
    """A real contract is knocked in or it is not."""
    return replace(item, event=replace(item.event, linear=False)) if isinstance(item.event, Switch) else item


def _trade(function: Function, price: float, shares: Tensor, paths: int, trades: int, noise: Noise) -> Tensor:
    """Wealth at the horizon, (2, paths): with the hedge, and with none."""
    problem, market = replace(function.problem, discretization=UNIFORM), function.problem.equation
    assert isinstance(market, Market)
    problem = replace(problem, agenda=problem.agenda.with_each(_drawn))
    grid, x, first = make_grid(problem, trades), problem.x0.repeat(1, paths, 1), opened(function)
    dividends, hedged = x.new_tensor(market.dividends), x.new_tensor([[1.0], [0.0]])
    wealth, alive = (price - first.cash.double()).repeat(2, paths), first.survival.repeat(1, paths) > 0
    for step in rollout(problem, grid, x, stream(problem, grid, paths, noise), idle):
        held = market.prices(function.read(step.t, step.x).gradient) if step.index else shares.to(x)
        held = (hedged * alive)[..., None] * held
        cash = wealth - (held * market.prices(step.x)).sum(-1)
        interest = torch.where(cash > 0, wealth.new_tensor(market.lend), market.debt_rate)
        wealth = cash * (interest * step.dt).exp()
        wealth += (held * (dividends * step.dt).exp() * market.prices(step.diffused)).sum(-1)
        if step.flow is not None:
            paid, goes_on = _realised(function, grid.times[step.index + 1], step, noise)
            wealth, alive = wealth - alive * paid, alive & goes_on
    return (wealth - alive * problem.terminal(step.end)).cpu()


def _realised(function: Function, t: Tensor, step: Step[Decision], noise: Noise) -> tuple[Tensor, Tensor]:
    """What is paid in a step and whether the contract goes on, with a touch between its ends drawn by its chance."""
    assert step.flow is not None
    chance, flow = step.flow.survival, decided(function, t, step.end, step.flow)
    untouched, unsure = noise.uniform(*chance.shape) < chance, (chance > 0) & (chance < 1)
    # Where a touch is in doubt, the step's own cash is the rebate times its chance, and the rest is for stopping.
    either = torch.where(untouched, (flow.cash - step.flow.cash) / chance, step.flow.cash / (1 - chance))
    return torch.where(unsure, either, flow.cash), untouched & (flow.survival > 0)


@isolated()
def hedge(solution: Solution, paths: int = 2000, trades: int = 100, seed: int = 0) -> Hedge:
    """Rebalance to the network's deltas at evenly spaced dates, paying each rate on the cash as it falls due.

    The contract pays and ends as its terms say, and the holder follows the returned stopping rule.
    """
    function, market = solution.trained, solution.problem.equation
    if not isinstance(market, Market) or solution.value is None or not isinstance(function, Surface):
        raise InputError("Hedging needs the solution of a Basket or an Autocall by model=actor_critic.")
    function.require_unchanged()
    require_count("paths", paths, most=10**6)
    require_count("trades", trades, most=MOST_STEPS)
    with limited_threads(function.problem), torch.no_grad():
        shares, errors = deltas_today(function, market, seed)
        profit, unhedged = _trade(
            function, solution.value, shares, paths, trades, Noise(function.problem.device, seed, _PATHS_STREAM)
        )
    return Hedge(shares, errors, solution.value - float(shares.double() @ market.prices(market.x0)), profit, unhedged)
