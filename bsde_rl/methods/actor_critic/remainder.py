"""The term that the Newton step leaves: the integral along paths of what is not linear in the critic's error."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from bsde_rl.checks.driver import DriverKind
from bsde_rl.margins import (
    GRID_BOUND_ENTROPY,
    JUMP_LATER_TERMS,
    MOST_LATER_TERMS,
    QUANTILE,
    REMAINDER_GRID,
    SAMPLING_SHARE,
    SMALL_ENTROPY,
    SMALL_REMAINDER,
    UNCANCELLED,
)
from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.local import LATEST, nudged
from bsde_rl.methods.actor_critic.newton import Walker
from bsde_rl.methods.actor_critic.sampler import NewtonSampler
from bsde_rl.noise import Noise
from bsde_rl.paths.directions import main_directions
from bsde_rl.paths.grid import make_grid
from bsde_rl.problem.problem import Problem
from bsde_rl.sampling.estimate import scale_of
from bsde_rl.sampling.multilevel import Multilevel
from bsde_rl.sampling.tally import Tally
from bsde_rl.sampling.terms import BIAS_SHARE, NEGLIGIBLE, ErrorTerm, Offer, Outlook

_POINTS = 64  # in one sample
MOST_POINTS = 4096
_RIVALS = 8  # where paths may end, a point is chosen by weight from this many
_CANDIDATES = 512  # points from which those near a jump are chosen
_NEAR_A_JUMP = 0.05  # of the variation of u or z: a few times a trained critic's error
_EVEN_SHARE = 0.25  # of the choice ignores nearness, in case the error is larger than that
_MOST_RANK = 4
_WHOLE_SHARE, _NO_SHARE = 0.9999, 1e-6  # of the driver's curvature, beyond rounding
_PAIRS = 6  # of paths from each point
_PAIRS_AT_A_KINK = 16  # one curved direction among many is typically a kink, which noise would smooth


def _visiting_times(problem: Problem, start: float, points: int, noise: Noise) -> tuple[Tensor, Tensor]:
    """With the weights that integrate over time. More lie just before T and each date, where errors are large."""
    fraction = (torch.arange(points, device=problem.device) + noise.uniform(points)) / points
    if problem.stationary:  # paths are alive early
        return problem.horizon * fraction.square(), 2 * problem.horizon * fraction
    edges = fraction.new_tensor([start, *(date for date in problem.agenda.dates if start < date < problem.horizon)])
    edges = torch.cat([edges, edges.new_tensor([problem.horizon])])
    places = (edges - start) / (problem.horizon - start)
    period = torch.bucketize(fraction, places[1:-1], right=True)
    left = 1 - (fraction - places[period]) / places.diff()[period] * LATEST
    return edges[period + 1] - edges.diff()[period] * left.square(), 2 * (problem.horizon - start) * left


def _visit(sampler: NewtonSampler, points: int, steps: int, noise: Noise) -> tuple[Tensor, Tensor, Tensor]:
    """One point from each of some paths under the policy, each at its own time, and their weights."""
    problem, (stop, lengths) = sampler.critic.problem, _visiting_times(sampler.critic.problem, sampler.t, points, noise)
    grid, rows = make_grid(problem, steps, sampler.t, end=stop), _RIVALS if problem.agenda else 1
    walker = Walker(sampler.critic, grid, sampler.x.repeat(points, rows, 1), sampler.increments(grid, rows, noise))
    for _ in range(grid.steps):
        walker.advance()
    if not problem.agenda:
        return stop, walker.x, walker.log_weight[:, 0].exp() * lengths
    sums = walker.finish().weight.cumsum(1)
    chosen = (sums[:, :-1] < sums[:, -1:] * noise.uniform(points, 1)).sum(1)
    return stop, walker.x.take_along_dim(chosen[:, None, None], 1), sums[:, -1] / rows * lengths


def _curved_directions(critic: Critic, t: Tensor, x: Tensor, y: Tensor, z: Tensor, noise: Noise) -> Tensor | None:
    """A few orthonormal directions of z outside which the driver is linear, or None if there are many.

    Errors in other directions leave no remainder, and measuring them would only add noise.
    """
    problem, rows, variation = critic.problem, 4 * _MOST_RANK, critic.scales.value_scale
    reach = torch.maximum(z.norm(dim=-1).mean(), variation / problem.horizon**0.5)  # a poor critic may have no z
    size = noise.uniform(len(t), rows, 1, dtype=z.dtype) * 2
    moved_y = y + size[..., 0] * (y.roll(1, 0) - y + variation * noise.normal(len(t), rows, dtype=y.dtype))
    moved_z = z + size * reach * noise.normal(len(t), rows, problem.noise_dim, dtype=z.dtype)
    change = problem.linearise(t, x.repeat(1, rows, 1), moved_y, moved_z).tilt - problem.linearise(t, x, y, z).tilt
    change = normalize(change.flatten(0, 1).double(), dim=1, eps=1e-300)
    basis, shares = main_directions(change, min(_MOST_RANK, problem.noise_dim), noise)
    if change.any() and shares.sum() < _WHOLE_SHARE:
        return None
    return basis[shares >= _NO_SHARE * shares.max()].to(z.dtype)


def _mean_gradient_change(gradient_at: Callable[[Tensor], Tensor], first: Tensor, second: Tensor) -> Tensor:
    """The mean of f'(V + s e) - f'(V) over s in (0, 1), from two independent estimates of e.

    Its odd part is f'' e / 2, taken as a central difference, which also sees a kink. Its even part, f''' e e / 6,
    is all there is where V sits on an inflection. That of the noise alone is taken off it.
    """
    error, noise = (first + second) / 2, (first - second) / 2
    up, down = gradient_at(error), gradient_at(-error)
    return (up - down) / 4 + ((up + down) - (gradient_at(noise) + gradient_at(-noise))) / 6


@torch.no_grad()
def remainder_sample(sampler: NewtonSampler, steps: int, noise: Noise) -> tuple[Tensor, float]:
    """Numbers whose mean is the remainder, and the work that they took.

    That is the integral of f(V + e) - f(V) - f'(V) e along paths, for the critic's error e in (y, z). One estimate of e
    moves the driver's gradient. An independent one, taken along that very move, multiplies it, so that noise
    neither biases the product nor grows with the dimension.
    """
    critic, problem = sampler.critic, sampler.critic.problem
    t_visited, points, weights = _visit(sampler, _POINTS, steps, noise)
    y, _, z, _ = critic(t_visited, points)
    reach, work = problem.horizon**0.5, critic.cost(_POINTS, steps)

    def errors_along(direction: Tensor) -> tuple[Tensor, Tensor]:
        """Of y, and of z along these directions of the noise."""
        move = problem.diffuse(t_visited, points.repeat(1, direction.shape[1], 1), direction)
        value_error, slope = nudged(critic, t_visited, points[:, 0], move * reach, steps, noise)
        return value_error, slope[..., None] / reach

    def gradient_at(error: Tensor) -> Tensor:
        """The driver's gradient in (y, z), at the critic's plus this error."""
        _, growth, tilt = problem.linearise(t_visited, points, y + error[..., 0], z + error[..., 1:])
        return torch.cat([growth[..., None], tilt], -1)

    basis = _curved_directions(critic, t_visited, points, y, z, noise)
    pairs = _PAIRS_AT_A_KINK if basis is not None and problem.noise_dim > 1 and len(basis) == 1 else _PAIRS
    rank = problem.noise_dim if basis is None else len(basis)
    direction = normalize(noise.normal(_POINTS, pairs, rank, dtype=problem.dtype), dim=-1) * rank**0.5
    direction = direction if basis is None else direction @ basis
    value_error, slope = errors_along(direction)
    errors = torch.cat([value_error[..., None], slope * direction], -1)
    change = _mean_gradient_change(gradient_at, *(half.mean(1, keepdim=True) for half in errors.chunk(2, 1)))
    each_pass = critic.cost(2 * pairs * _POINTS, steps)
    if not change.any():  # the driver is linear
        return torch.zeros_like(weights), work + each_pass
    growth, tilt = change[..., 0], change[..., 1:]
    length = tilt.norm(dim=-1, keepdim=True)
    value_error, slope = errors_along((tilt / length).nan_to_num().repeat(1, pairs, 1))
    return weights * (growth * value_error + (length * slope)[..., 0]).mean(1), work + 2 * each_pass


@torch.no_grad()
def jump_remainder_sample(sampler: NewtonSampler, steps: int, noise: Noise) -> tuple[Tensor, float]:
    """The same for a driver that jumps, which no slope shows: f(V + e) - f(V) - f'(V) e itself.

    Most of that lies at points near a jump, so those are chosen more often. What noise in e adds to the mean is
    proportional to its variance, and is cancelled by comparing the whole estimate of e with its two halves.
    """
    critic, problem = sampler.critic, sampler.critic.problem
    t, x, weights = _visit(sampler, _CANDIDATES, steps, noise)
    y, _, z, _ = critic(t, x)
    reach, here = problem.horizon**0.5, problem.linearise(t, x, y, z)

    def beyond_slopes(error: Tensor, chosen: Tensor) -> Tensor:
        points, rows = x[chosen].repeat(1, error.shape[1], 1), problem.driver
        moved = rows(t[chosen], points, y[chosen] + error[..., 0], z[chosen] + error[..., 1:])
        return (
            moved
            - here.driver[chosen]
            - here.growth[chosen] * error[..., 0]
            - (here.tilt[chosen] * error[..., 1:]).sum(-1)
        )

    everywhere, trial = (
        torch.arange(len(t), device=t.device),
        noise.normal(len(t), _PAIRS_AT_A_KINK, 1 + problem.noise_dim),
    )
    trial = _NEAR_A_JUMP * critic.scales.value_scale * trial.to(z)
    trial[..., 1:] /= reach * problem.noise_dim**0.5
    nearness = (beyond_slopes(trial, everywhere).abs().mean(1) * weights).nan_to_num(0.0, 0.0, 0.0).double()
    chance = nearness + _EVEN_SHARE * nearness.mean() + torch.finfo(nearness.dtype).tiny
    chance /= chance.sum()
    chosen = torch.bucketize(noise.uniform(_POINTS), chance.cumsum(0)[:-1])

    direction = normalize(noise.normal(_POINTS, _PAIRS_AT_A_KINK, problem.noise_dim, dtype=z.dtype), dim=-1)
    direction *= problem.noise_dim**0.5
    move = problem.diffuse(t[chosen], x[chosen].repeat(1, _PAIRS_AT_A_KINK, 1), direction)
    value_error, slope = nudged(critic, t[chosen], x[chosen, 0], move * reach, steps, noise)
    halves = (
        torch.cat([value_error[..., None], (slope / reach)[..., None] * direction], -1).unflatten(1, (2, -1)).mean(2)
    )
    found = 2 * beyond_slopes(halves.mean(1, keepdim=True), chosen)[:, 0] - beyond_slopes(halves, chosen).mean(1)
    work = critic.cost(4 * _CANDIDATES, steps) + critic.cost(2 * _PAIRS_AT_A_KINK * _POINTS, steps)
    return found * (weights / chance / _CANDIDATES)[chosen], work


@dataclass
class Remainder(ErrorTerm):
    """It is added to the value, and yet counted in full: it is only the next term of a series."""

    name = "network"
    remedy = "The network's error dominates: raise model.budget or model.width, or shorten the horizon."
    from_series = True

    sampler: NewtonSampler
    ladder: Multilevel
    steps: int  # of training
    kind: DriverKind
    noise: Noise
    tally: Tally = field(default_factory=Tally)
    spent: float = 0.0

    @property
    def work(self) -> float:
        return self.spent

    @property
    def shift(self) -> float:
        return 0.0 if self.kind.linear else self.tally.mean

    @property
    def standard_error(self) -> float:
        if self.kind.linear:
            return 0.0
        return math.sqrt(self.tally.variance / self.tally.count) if self.tally.count else math.inf

    @property
    def floor(self) -> float:
        """Far from the solution Newton's method converges slowly, so a large remainder has more terms behind it."""
        if self.kind.linear or not self.tally.count:
            return 0.0
        scale = scale_of(self.ladder.value + self.shift, self.ladder.payoff_size)
        small = SMALL_REMAINDER * min(scale, self.sampler.variation)
        entropy = abs(self.shift * self.kind.curvature)  # of the policy's paths, relative to the best policy's
        later = abs(self.shift) * min(MOST_LATER_TERMS, max(abs(self.shift) / (small or 1.0), entropy / SMALL_ENTROPY))
        if not self.sampler.critic.smooth:  # a poor function's remainder can cancel between places, and they need not
            later += UNCANCELLED * self.tally.variance / self.sampler.variation
        return abs(self.shift) + max(later, JUMP_LATER_TERMS * abs(self.shift) * self.kind.jumps)

    @property
    def lasting(self) -> float:
        return self.floor + self.standard_error / 2

    @property
    def bound(self) -> float:
        return self.floor + QUANTILE * self.standard_error

    def sample(self, afresh: bool = False) -> None:
        ladder, tally = self.ladder, Tally() if afresh else self.tally
        steps = max(int(REMAINDER_GRID * self.steps), min(ladder.resolving_steps, ladder.levels[-1].steps))
        measure = jump_remainder_sample if self.kind.jumps else remainder_sample
        sample, work = measure(self.sampler, steps, self.noise.branch(tally.count))
        tally.add(sample)
        self.tally, self.spent = tally, self.spent + work * self.sampler.stretch(steps)

    def survey(self) -> None:
        if self.kind.linear:
            return
        self.sample()
        # A policy that is far off does more harm on finer grids, where it has more chances to act.
        clear = abs(self.shift) - self.standard_error
        if (
            clear > SMALL_REMAINDER / 2 * self.sampler.variation
            or clear * abs(self.kind.curvature) > GRID_BOUND_ENTROPY
        ):
            self.steps *= 2
            self.sample(afresh=True)

    def offer(self, outlook: Outlook) -> Offer | None:
        noise, allowed = QUANTILE * self.standard_error, NEGLIGIBLE * max(outlook.goal, outlook.error / 2)
        if noise <= allowed or self.tally.count >= MOST_POINTS:
            return None
        if self.bound < BIAS_SHARE * outlook.goal and outlook.sampling > SAMPLING_SHARE * outlook.target:
            return None  # it is within its share, and sampling is not
        return Offer(self.spent * ((noise / allowed) ** 2 - 1) if allowed else math.inf, self.sample)

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps, "tally": asdict(self.tally), "spent": self.spent}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps, self.tally, self.spent = state["steps"], Tally(**state["tally"]), state["spent"]
