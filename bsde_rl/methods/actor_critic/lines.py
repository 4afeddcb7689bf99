"""Solve the equation along each coordinate by finite differences, with the other coordinates at their means.

If u is a sum of functions h_i(t, x_i), then up to a function of time each of them solves

    dh_i/dt + |sigma_i|^2 h_i'' / 2 + drift . p + f(t, x, y, sigma' p) = 0,

where p is h_i' in place i and the mean slope elsewhere. For any other u, the sum is a first guess.
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.pilot import Pilot
from bsde_rl.methods.actor_critic.policies import SHARES, training_policy
from bsde_rl.methods.actor_critic.sums import KNOTS, LEVELS, Table
from bsde_rl.noise import Noise
from bsde_rl.paths.rollout import paths_from_x0
from bsde_rl.problem.problem import Problem

_PATHS = 256  # that give the range and the means
_MARGIN = 0.2  # of the range that they cover, on each side: estimating draws far more paths
_ANCHORS = 4  # pairs of ends of paths, over which g is averaged
_IMPLICIT = 0.55  # a little beyond Crank and Nicolson's half, which would let a kink ring
_ENTANGLED = 0.3  # of the variance of g's slope: beyond it, the other coordinates have too much say
_LEVEL_WORK, _NUMBER_WORK = 1e-3, 7e-9  # of a level, and of each coordinate of each knot in it


def payoff_is_nearly_a_sum(problem: Problem, pilot: Pilot) -> bool:
    """Whether g's slope in each coordinate stays much as it was when half of the others come from another path."""
    end, slope = pilot.end, problem.payoff(pilot.end)[1]
    kept = torch.arange(problem.dim, device=end.device) % 2 == 0
    first, second = (problem.payoff(torch.where(half, end, end.roll(1, 1)))[1] for half in (kept, ~kept))
    changed = (torch.where(kept, first, second) - slope) * pilot.spread
    whole = (slope.roll(1, 1) - slope) * pilot.spread
    return bool(changed.square().sum() <= _ENTANGLED * whole.square().sum())


def table_work(guide: Critic, steps: int) -> float:
    problem = guide.problem
    return guide.cost(_PATHS, steps) + LEVELS * (_LEVEL_WORK + _NUMBER_WORK * KNOTS * problem.dim * problem.size)


def solve_tridiagonal(below: Tensor, diagonal: Tensor, above: Tensor, right: Tensor) -> Tensor:
    """By cyclic reduction along the last axis: each round doubles the distance to the unknowns that a row holds."""
    rows, reach = torch.stack([below, above, right]) / diagonal, 1
    while reach < rows.shape[-1]:
        before, after = pad(rows, (reach, -reach)) * rows[0], pad(rows, (-reach, reach)) * rows[1]
        rows = torch.stack([-before[0], -after[1], rows[2] - before[2] - after[2]]) / (1 - before[1] - after[0])
        reach *= 2
    return rows[2]


class _Terms(NamedTuple):
    """Of the equation at each knot, linearised about the heights so far."""

    source: Tensor  # drift . p + f
    velocity: Tensor  # its derivative in h'
    growth: Tensor  # and in h
    volatility: Tensor  # |sigma_i|


class _Lines:
    def __init__(self, problem: Problem, seen: Tensor) -> None:
        least, most = seen.double().aminmax(dim=0)
        margin = _MARGIN * torch.where(most > least, most - least, 1 + most.abs())
        # A coordinate that keeps its sign may be under a root or a logarithm.
        self.lower = torch.where(least > 0, torch.maximum(least - margin, least / 2), least - margin)
        self.upper = torch.where(most < 0, torch.minimum(most + margin, most / 2), most + margin)
        self.problem, self.spacing = problem, (self.upper - self.lower)[:, None] / (KNOTS - 1)
        self.knots = self.lower[:, None] + self.spacing * torch.arange(KNOTS, device=problem.device)
        self.axes = self._points(torch.zeros_like(least), torch.ones_like(self.knots))

    def _points(self, others: Tensor, own: Tensor) -> Tensor:
        """Of shape (1, d KNOTS, d): `others`, but with `own` in place i along line i."""
        points = others.to(self.problem.dtype).repeat(self.problem.dim, KNOTS, 1)
        points.diagonal(dim1=0, dim2=2).copy_(own.T)
        return points.flatten(0, 1)[None]

    def _by_line(self, values: Tensor) -> Tensor:
        return values.reshape(self.knots.shape).double()

    def slope(self, heights: Tensor) -> Tensor:
        return torch.gradient(heights, dim=-1)[0] / self.spacing

    def mean(self, values: Tensor, x: Tensor) -> Tensor:
        """Of a function on each line, over these points."""
        nearest = ((x.T - self.lower[:, None]) / self.spacing).round().long()
        return values.gather(1, nearest).mean(1)

    def payoff(self, end: Tensor) -> Tensor:
        """Each anchor also shifts the knots within their cells, so that a jump lies where it should."""
        centre = end.mean(0)
        anchors = torch.cat([end[:_ANCHORS], 2 * centre - end[:_ANCHORS]]).clamp(self.lower, self.upper)
        shifts = [(index + 0.5) / len(anchors) - 0.5 for index in range(len(anchors))]
        own = [(self.knots + shift * self.spacing).T.clamp(self.lower, self.upper).T for shift in shifts]
        payoffs = [self.problem.terminal(self._points(*pair)) for pair in zip(anchors, own, strict=True)]
        return self._by_line(torch.stack(payoffs).double().mean(0))

    def terms(self, t: Tensor, heights: Tensor, x: Tensor, level: Tensor) -> _Terms:
        """Paths are at x at about this time, where the mean of u is `level` and that of the heights zero."""
        problem, slope = self.problem, self.slope(heights)
        points, gradient = self._points(x.mean(0), self.knots), self._points(self.mean(slope, x), slope)
        y = (level + heights).to(problem.dtype).reshape(1, -1)
        driver, growth, tilt = problem.linearise(t, points, y, problem.pull_back(t, points, gradient))
        sigma, drift = problem.pull_back(t, points, self.axes), problem.drift(t, points)
        source = driver + torch.linalg.vecdot(drift, gradient)
        velocity = torch.linalg.vecdot(drift, self.axes) + torch.linalg.vecdot(tilt, sigma)
        return _Terms(*map(self._by_line, (source, velocity, growth, sigma.norm(dim=-1))))

    def change(self, heights: Tensor, terms: _Terms, dt: Tensor) -> Tensor:
        """Over one step back in time: (1 - dt J / 2) change = dt F, for dh/dt = -F and its Jacobian J."""
        carried = terms.velocity / (2 * self.spacing)
        # Where the drift outruns the noise within a cell, this much diffusion makes the differences one-sided.
        diffusion = torch.maximum((terms.volatility / self.spacing).square() / 2, carried.abs())
        rate = terms.source + diffusion * pad(heights.diff(n=2), (1, 1))
        below, above = diffusion - carried, diffusion + carried
        # The ends have no curvature. One that paths leave through keeps its slope.
        below[:, 0] = above[:, -1] = 0
        above[:, 0], below[:, -1] = 2 * carried[:, 0], -2 * carried[:, -1]
        leaving = torch.minimum(below, above) < 0
        leaving[:, 1:-1] = False
        weight = _IMPLICIT * dt
        diagonal = torch.where(leaving, 1.0, 1 + weight * (below + above - terms.growth))
        below, above = (torch.where(leaving, side.sign(), -weight * side) for side in (below, above))
        return solve_tridiagonal(below, diagonal, above, torch.where(leaving, 0.0, dt * rate))

    def moves(self, heights: Tensor, ageing: Tensor, terms: _Terms) -> Tensor:
        """As the table holds them. `ageing` is dh/dt."""
        volatility = terms.volatility
        z_slope = self.slope(volatility * self.slope(heights))
        drift = volatility * self.slope(ageing) + terms.velocity * z_slope + volatility**2 / 2 * self.slope(z_slope)
        return torch.stack([drift, volatility * z_slope, volatility * self.slope(volatility * z_slope)])


@torch.no_grad()
def solve_lines(guide: Critic, pilot: Pilot, steps: int, noise: Noise) -> Table | None:
    """Around the paths of the guide's policy. None if the equation is not finite along the lines."""
    problem = guide.problem
    paths = paths_from_x0(problem, steps, _PATHS, noise, policy=training_policy(guide, SHARES))
    if not paths.x.isfinite().all():
        return None
    path_times, crowds = paths.grid.times[:, 0], paths.x[:, 0].double()
    levels = guide(path_times, paths.x[:, 0, : _PATHS // 4]).value.mean(1)
    lines = _Lines(problem, torch.cat([crowds.flatten(0, 1), pilot.x.flatten(0, 1)]))
    clock = problem.horizon * (1 - torch.linspace(0, 1, LEVELS, dtype=torch.float64, device=problem.device).square())
    times = clock if problem.calendar is None else problem.calendar.to_time(clock)
    heights, all_heights, all_moves = lines.payoff(crowds[-1]), [], []
    for later, earlier in pairwise(times):
        middle, dt = (later + earlier)[None] / 2, later - earlier
        near = (path_times - middle).abs().argmin()
        heights = heights - lines.mean(heights, crowds[near])[:, None]
        terms = lines.terms(middle, heights, crowds[near], levels[near])
        change = lines.change(heights, terms, dt)
        all_heights.append(heights)
        all_moves.append(lines.moves(heights + change / 2, -change / dt, terms))
        heights = heights + change
    all_heights.append(heights - lines.mean(heights, crowds[0])[:, None])
    halfway = torch.stack([all_moves[0], *all_moves, all_moves[-1]], 1)
    moves = (halfway[:, :-1] + halfway[:, 1:]) / 2
    table = Table(lines.lower, lines.spacing[:, 0], torch.stack(all_heights), moves)
    return table if all(part.to(problem.dtype).isfinite().all() for part in table) else None
