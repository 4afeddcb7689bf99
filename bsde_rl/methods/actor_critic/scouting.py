"""Look far out along rays for what plain paths miss: mass that matters, or a better strategy.

A scout is a path under the critic's policy whose noise is bridged to a given reach. Where the critic is right, its
Newton correction is as small as any path's. One that stands out marks a cell of the ray, whose probability is known.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import log_ndtr

from bsde_rl.errors import InputError
from bsde_rl.margins import FIRST_REACH, LAST_REACH, LAST_REACH_IF_CONSTANT, LAST_REACH_IF_STEERED, STANDS_OUT, UNSEEN
from bsde_rl.methods.actor_critic.critic import Critic, NoCritic
from bsde_rl.methods.actor_critic.newton import walk
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import Grid, make_grid
from bsde_rl.paths.proposal import Mixture, Rays, along_rays
from bsde_rl.paths.rays import payoff_along
from bsde_rl.paths.rollout import rows_at_once
from bsde_rl.sampling.terms import ErrorTerm

_NUMBERS = 2**18  # in one step of all scouts together, unless that leaves a ray too few cells
_FEWEST_CELLS, _MOST_CELLS = 4, 128
_CLOSER_CELLS = 32  # in the second look, at rays on which something stood out
_MOST_SPIKY = 8  # sides of rays that get the most cells, because g has a spike there
_SPIKE_NUMBERS, _SPIKE_STEPS = 2**22, 4  # in all points at which g is searched for one, and of the paths to them
_PLAIN_PATHS = 128
_ROUNDING = 64  # units in the last place
_NEGLIGIBLE = 2e-3  # of the target
_WILD = 2  # times the squared reach: the cost of a tilt twice the noise that it could cancel
_PLAIN_SHARE = 0.5
_WORTH_A_MIXTURE = 8  # times the variance of plain paths: a mixture doubles that, and adds noise between grids
_WORTH_IN_STRATA = 0.01  # with no critic, strata remove nearly all variance but that of the tails
_PART_WIDTH = 2.3  # of reach: about what one normal covers
_LEAST_PART = 0.03  # of the mass on its side of a ray


class _Cells(NamedTuple):
    """Each is a stretch of one ray, with one scout at its outer end."""

    ray: Tensor
    reach: Tensor  # signed
    chance: Tensor
    excess: Tensor  # of the scout's correction over what plain paths show, signed

    def select(self, kept: Tensor) -> "_Cells":
        return _Cells(*(column[kept] for column in self))

    def join(self, other: "_Cells") -> "_Cells":
        return _Cells(*map(torch.cat, zip(self, other, strict=True)))

    @property
    def side(self) -> Tensor:
        return 2 * self.ray + (self.reach > 0)

    @property
    def mass(self) -> Tensor:
        return self.chance * self.excess.abs()


@dataclass
class Findings(ErrorTerm):
    """What the scouts found, and as an error term, how much a strategy out there could change the value."""

    name = "unexplored"
    remedy = (
        "The driver rewards a strategy far from the learned one: raise model.budget, or solve on a region around it."
    )
    from_series = True

    mixture: Mixture  # of plain paths alone, if nothing calls for more
    left_out: _Cells
    strategy: float
    spent: float
    abandoned: float = 0.0  # the same for the strategy of doing nothing, once training has left it behind

    @property
    def bound(self) -> float:
        return self.strategy + self.abandoned

    @property
    def floor(self) -> float:
        return self.bound

    @property
    def work(self) -> float:
        return self.spent

    @property
    def modes(self) -> Mixture | None:
        return self.mixture if len(self.mixture.share) > 1 else None

    def unseen(self, paths: int) -> float:
        """The mass of the largest finds outside the mixture, as far as they are too rare for this many paths."""
        cells = self.left_out.select(self.left_out.excess.abs().argsort(descending=True))
        room = (UNSEEN / paths - (cells.chance.cumsum(0) - cells.chance)).clamp(min=0)
        return float(torch.minimum(room, cells.chance) @ cells.excess.abs())


class _Scouts:
    def __init__(self, critic: Critic, grid: Grid, x: Tensor, rays: Rays, linear: bool, noise: Noise) -> None:
        self.critic, self.grid, self.x, self.rays, self.noise, self.work = critic, grid, x, rays, noise, 0.0
        self.linear = linear
        quantiles = (torch.arange(_PLAIN_PATHS, device=x.device, dtype=torch.float64) + 0.5) / _PLAIN_PATHS
        values = self._values(torch.zeros_like(quantiles).long(), torch.special.ndtri(quantiles))[0]
        self.usual, self.noise_level = values.median().item(), values.std().item()
        self.rounding = _ROUNDING * torch.finfo(x.dtype).eps * abs(self.usual)

    def _values(self, ray: Tensor, reach: Tensor) -> Tensor:
        """Each scout's corrected value, and its return, which is that without the control variates."""
        problem, values = self.critic.problem, torch.full_like(reach, math.nan).repeat(2, 1)
        for first in range(0, len(ray), rows_at_once(problem)):
            batch = slice(first, first + rows_at_once(problem))
            increments = along_rays(problem, self.grid, self.rays, ray[None, batch], reach[None, batch], self.noise)
            with suppress(InputError):  # so far out, the user's functions need not be defined
                outcome = walk(self.critic, self.grid, self.x.repeat(1, len(ray[batch]), 1), increments)[0]
                corrected = outcome.critic + outcome.correction
                values[:, batch] = torch.cat([corrected, corrected + outcome.variates])
            self.work += self.critic.cost(len(ray[batch]), self.grid.steps)
        return values

    def look(self, sides: Tensor, cells: int, last: float) -> _Cells:
        """Those cells, on these sides of rays, whose scout stands out."""
        edges = torch.linspace(FIRST_REACH, last, cells + 1, device=sides.device, dtype=torch.float64)
        ray, reach = (sides // 2).repeat_interleave(cells), ((sides % 2 * 2 - 1)[:, None] * edges[1:]).flatten()
        departure, earned = (self._values(ray, reach) - self.usual).nan_to_num(0.0, 0.0, 0.0)
        excess = departure.sign() * (departure.abs() - STANDS_OUT * self.noise_level - self.rounding).clamp(min=0)
        beyond = log_ndtr(-edges).exp()  # torch's ndtr is zero from 8.3 on
        found = _Cells(ray, reach, -beyond.diff().repeat(len(sides)), excess).select(excess != 0)
        if self.linear or not len(found.ray):
            return found
        # No noise can make up for a return so bad: the policy ran wild, or the best one would keep away.
        credible = self._exponent(found._replace(excess=earned[excess != 0])) > -_WILD * found.reach.square()
        # A loss that the best policy would avoid costs no more than avoiding it.
        return found._replace(excess=found.excess / (-self._exponent(found)).clamp(min=1)).select(credible)

    def spiky_sides(self, cells: int, last: float) -> Tensor:
        """Those on which g, which is cheap, has the largest spikes between the places of this many scouts."""
        problem, within = self.critic.problem, math.ceil(_MOST_CELLS / cells)
        if within == 1:
            return self.x.new_zeros(0, dtype=torch.long)
        within = max(_FEWEST_CELLS, min(within, _SPIKE_NUMBERS // (2 * len(self.rays) * cells * problem.dim)))
        coarse = make_grid(replace(problem.uneventful(), breakpoints=()), _SPIKE_STEPS, self.grid.times[0])
        try:
            payoff = payoff_along(problem, coarse, self.x, self.rays, (FIRST_REACH, last), cells * within + 1)
        except InputError:  # so far out, the user's functions need not be defined
            return self.x.new_zeros(0, dtype=torch.long)
        by_cell = payoff.unfold(1, within + 1, within)
        least, most = by_cell[..., ::within].aminmax(dim=-1)
        height = torch.maximum(by_cell.amax(-1) - most, least - by_cell.amin(-1)).nan_to_num(0.0, 0.0, 0.0).amax(1)
        height, sides = height.topk(min(_MOST_SPIKY, len(height)))
        return sides[height > STANDS_OUT * self.noise_level + self.rounding]

    def _exponent(self, cells: _Cells) -> Tensor:
        """Under the driver -lam |z|^2 / 2, a cell's probability counts e^k times, for k = -lam excess.

        For any driver, lam is taken as its curvature over the z that would earn the excess along the ray.
        """
        problem, t, reach = self.critic.problem, self.grid.times[0], cells.reach
        left, start = problem.horizon - t, self.critic(t, self.x[None, None])
        x, y, z = (item.repeat_interleave(len(reach), 1) for item in (self.x[None, None], start.value, start.z))
        direction = torch.nn.functional.normalize(self.rays.table.sum(0)[cells.ray], dim=1)
        move = (direction * (cells.excess / reach / left.sqrt())[:, None]).to(z)[None]
        here, there = (problem.linearise(t + left / 2, x, y, slope).tilt for slope in (z, z + move))
        return (((there - here) * move).sum(-1)[0] * left * reach.square() / cells.excess).nan_to_num(0.0)

    def strategy(self, cells: _Cells) -> Tensor:
        """What each cell adds beyond the second order, which the remainder measures."""
        k = self._exponent(cells)
        beyond = torch.where(k.abs() < 1, k.square() / 6, ((k.clamp(max=700).expm1() - k - k.square() / 2) / k).abs())
        return torch.minimum(cells.mass * torch.where(k < 0, beyond.clamp(max=1), beyond), cells.excess.abs())


def _worth_sampling(cells: _Cells, strategy: Tensor, variance: float, target: float) -> Tensor:
    """The cells on those sides that carry more than this variance, or a strategy, and that matter."""

    def by_side(numbers: Tensor) -> Tensor:
        return torch.zeros(int(cells.side.max()) + 1).to(numbers).index_add_(0, cells.side, numbers)

    second, order = by_side(cells.mass * cells.excess.abs()).sort()
    minor = (second.cumsum(0) <= variance) | (by_side(cells.mass)[order].cumsum(0) <= _NEGLIGIBLE * target)
    return (~minor[order.argsort()] | (by_side(strategy) > _NEGLIGIBLE * target))[cells.side]


def _mixture(rays: Rays, cells: _Cells, weight: Tensor) -> Mixture:
    """Plain paths, and one part for each stretch of reach that holds some of the weight on its side."""
    keys, part = torch.stack([cells.side, (cells.reach.abs() / _PART_WIDTH).long()], 1).unique(
        dim=0, return_inverse=True
    )
    weight = weight / weight.max() if len(weight) else weight
    total, moment = (weight.new_zeros(len(keys)).index_add_(0, part, item) for item in (weight, weight * cells.reach))
    kept = total > _LEAST_PART * total.new_zeros(2 * len(rays)).index_add_(0, keys[:, 0], total)[keys[:, 0]]
    share = total[kept].sqrt()  # between equal shares and shares by mass, since the masses are rough
    share = (1 - _PLAIN_SHARE) * share / share.sum()
    used, ray = torch.cat([keys.new_zeros(1), keys[kept, 0] // 2]).unique(return_inverse=True)
    centre = torch.cat([total.new_zeros(1), (moment / total)[kept]])
    return Mixture(rays.select(used), ray, centre, torch.cat([1 - share.sum()[None], share]))


@torch.no_grad()
def send_scouts(
    critic: Critic, grid: Grid, x: Tensor, rays: Rays, linear: bool, target_of: Callable[[float], float], noise: Noise
) -> Findings:
    scouts, sides = _Scouts(critic, grid, x, rays, linear, noise), torch.arange(2 * len(rays), device=x.device)
    last = LAST_REACH if linear else LAST_REACH_IF_STEERED
    rows = _NUMBERS // (critic.problem.size + 64)
    count = min(_MOST_CELLS, max(_FEWEST_CELLS, rows // len(sides)))
    spiky = scouts.spiky_sides(count, last)
    cells = scouts.look(sides[~torch.isin(sides, spiky)], count, last)
    close = scouts.look(spiky, _MOST_CELLS, last)
    if not len(cells.ray) + len(close.ray) and scouts.noise_level <= scouts.rounding:
        cells = scouts.look(sides, count, last := LAST_REACH_IF_CONSTANT)

    worth = _WORTH_IN_STRATA if isinstance(critic, NoCritic) else _WORTH_A_MIXTURE

    def judge(cells: _Cells) -> tuple[Tensor, Tensor]:
        if not len(cells.ray):
            return cells.mass, cells.ray.bool()
        strategy = torch.zeros_like(cells.mass) if linear else scouts.strategy(cells)
        return strategy, _worth_sampling(cells, strategy, worth * scouts.noise_level**2, target_of(scouts.usual))

    chosen = judge(cells)[1]
    if chosen.any() and count < _CLOSER_CELLS:
        # The finer cells include the first look's scouts' places, so a narrow find is not lost.
        marked = cells.side[chosen].unique()
        finer = count * max(2, min(_CLOSER_CELLS, 4 * rows // len(marked)) // count)
        cells = cells.select(~chosen).join(scouts.look(marked, finer, last))
    cells = cells.join(close)
    strategy, chosen = judge(cells)
    mixture = _mixture(rays, cells.select(chosen), (cells.mass + strategy)[chosen])
    largest = cells.excess.abs().max().item() if len(cells.ray) else 0.0
    return Findings(mixture, cells.select(~chosen), min(strategy.sum().item(), largest), scouts.work)
