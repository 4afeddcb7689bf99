"""A few paths with no network, from which the tuned model takes every scale that it needs."""

from dataclasses import dataclass, replace
from operator import itemgetter

import torch
from torch import Tensor

from bsde_rl.errors import MOST_STEPS, InputError
from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.loss import GROUPS, MOST_NUMBERS, Batches, training_paths
from bsde_rl.methods.actor_critic.policies import SHARES
from bsde_rl.noise import Noise
from bsde_rl.paths.domain import pulled_inside
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import draw
from bsde_rl.paths.proposal import Mixture
from bsde_rl.paths.rollout import Paths, simulate
from bsde_rl.paths.schemes import is_stiff
from bsde_rl.paths.starts import starts
from bsde_rl.problem.fingerprint import Scales
from bsde_rl.problem.problem import Problem
from bsde_rl.problem.region import Box
from bsde_rl.sampling.estimate import Tolerance

_GROUPS = 8
_TIMES_KEPT = 8
_STILL = 1e-12  # of its size: what varies less is rounding
_HEAVY_KURTOSIS = 25  # a Gaussian has 3, and a call at the money about 6
_STEERED = 0.5  # variances: training follows a policy that moves paths about a standard deviation or more
_MOST_DOUBLINGS = 6
_FAR_REACHES = (2.0, 4.0)  # times as far as real paths
# float32 has seven digits and exponents up to 38, and a tally takes fourth powers.
_MOST_OFFSET, _MOST_DECADES, _FINEST_TOLERANCE = 2e3, 8, 5e-6


@dataclass
class Pilot:
    t: Tensor  # (groups,): a few times from each path
    x: Tensor  # (groups, rows, d)
    value: Tensor  # (groups, rows): the equation solved backwards along each path, with Z = 0
    end: Tensor  # (1, paths, d)
    payoff: Tensor  # (paths,)
    steps: int  # the number of steps at which the forward scheme is stable
    hidden_payoff: float  # where g was the same on all paths: how much it changes further out

    @property
    def spread(self) -> Tensor:
        """The scale of each coordinate. One that never moves takes its own size."""
        x = self.x.flatten(0, 1)
        spread, size = x.std(0), x.abs().mean(0)
        return torch.where(spread > _STILL * size, spread, torch.where(size > 0, size, 1.0))

    @property
    def value_scale(self) -> Tensor:
        """How much u varies between paths, or a share of how much it does over time."""
        size = self.value.abs().mean()
        scale = torch.maximum(self.value.std(1).mean(), 0.2 * self.value.std())
        return torch.where(scale > _STILL * size, scale, torch.where(size > 0, size, 1.0))

    @property
    def scales(self) -> Scales:
        return Scales(self.x.mean((0, 1)), self.spread, self.value.mean(), self.value_scale)

    @property
    def heavy_tails(self) -> bool:
        return bool((((self.payoff - self.payoff.mean()) / self.payoff.std()) ** 4).mean() > _HEAVY_KURTOSIS)

    def float_type(self, tolerance: Tolerance) -> torch.dtype:
        """float32, unless it would blur the variation of x or u beside an offset, or the tolerance."""
        centre, spread, value, value_scale = self.scales
        offsets, sizes = (
            torch.cat([centre / spread, (value / value_scale)[None]]),
            torch.cat([spread, value_scale[None]]),
        )
        blurred = offsets.abs().max() > _MOST_OFFSET or sizes.log10().abs().max() > _MOST_DECADES
        # With no noise, rounding errors are the same on every path, and do not average out.
        still = not self.x.std(1).any()
        return torch.float64 if blurred or still or tolerance.relative < _FINEST_TOLERANCE else torch.float32

    def is_steered(self, problem: Problem, y: Tensor, z: Tensor) -> bool:
        """Whether the policy at this y and z moves these paths far."""
        tilt = problem.linearise(self.t, self.x.to(z), y, z).tilt
        return bool(tilt.square().sum(-1).median() * problem.horizon > _STEERED)


def _thin_out(by_step: Tensor) -> Tensor:
    """A few evenly spaced steps, with their groups side by side."""
    kept = torch.linspace(0, len(by_step) - 1, min(_TIMES_KEPT, len(by_step)), dtype=torch.float32)
    return by_step[kept.round().long()].flatten(0, 1)


def _paths(problem: Problem, region: Box | None, steps: int, noise: Noise, reach: float = 1.0) -> Paths:
    """Pairs of mirrored paths, so that a symmetric equation gets exactly symmetric scales."""
    pairs = min(32, max(4, MOST_NUMBERS // (_GROUPS * steps * problem.size)))
    t, x = starts(problem, region, _GROUPS, pairs, noise)
    grid = make_grid(problem, steps, t, noise.uniform(_GROUPS) * 0.9 + 0.05)
    mirrored = x if region is None else pulled_inside(problem, t, (region.lower + region.upper).to(x) - x, noise)
    return simulate(
        problem, grid, torch.cat([x, mirrored], 1), draw(problem, grid.dt, pairs, noise).widen(reach).mirror()
    )


def _is_stable(problem: Problem, paths: Paths) -> bool:
    t, x, dt = paths.grid.times[:-1].flatten(), paths.x[:-1, :, :4].flatten(0, 1), paths.grid.dt.flatten()
    return not is_stiff(problem, t, x, dt, paths.x.flatten(0, 2).std(0)) and bool(paths.x.isfinite().all())


def _stable_paths(problem: Problem, region: Box | None, steps: int, noise: Noise) -> tuple[Paths, int]:
    """Double the steps while the drift changes much within one, as a stiff one does."""
    paths = _paths(problem, region, steps, noise)
    for _ in range(_MOST_DOUBLINGS - 1):
        if problem.steps_exactly or 2 * steps > MOST_STEPS or _is_stable(problem, paths):
            break
        steps *= 2
        paths = _paths(problem, region, steps, noise)
    return paths, steps


def _backward_values(problem: Problem, paths: Paths, payoff: Tensor) -> Tensor:
    values, z, chances = [payoff], torch.zeros_like(paths.dw[0]), torch.zeros_like(payoff[:, :1])
    for n in reversed(range(paths.grid.steps)):
        value, dt = values[-1], paths.grid.dt[n, :, None]
        if paths.flow is not None:
            flow = paths.flow.map(itemgetter(n))
            chances += (flow.offer > -torch.inf).any(1, keepdim=True)
            # A path knows its own future, so it takes only a share of each gain from stopping.
            value = torch.lerp(flow.continuing(value), flow.settle(value), 1 / chances.clamp(min=1))
            dt = dt * flow.lived
        driver, growth, _ = problem.linearise(paths.grid.times[n], paths.x[n], value, z)
        moved = value + driver * dt / (1 - (growth * dt).clamp(max=0))  # implicit where that is stable
        values.append(torch.where(moved.isfinite(), moved, value))
    return torch.stack(values[::-1])


def fly_pilot(problem: Problem, region: Box | None, steps: int, noise: Noise) -> Pilot:
    # Jumps come at their true rate, or rare ones would set the scales.
    problem = replace(problem, agenda=problem.agenda.with_each(lambda item: replace(item, haste=1.0)))
    paths, steps = _stable_paths(problem, region, steps, noise)
    if not paths.x.isfinite().all():
        raise InputError(
            f"{problem.label('drift')} or {problem.label('diffuse')} sends paths to NaN or infinity, even on {steps} "
            "steps. A step can cross zero, so clamp the argument of each sqrt and log, as in x.clamp(min=0).sqrt()."
        )
    payoff = problem.terminal(paths.x[-1])
    if not payoff.isfinite().all():
        raise InputError(
            f"{problem.label('terminal')} returned NaN or infinity at a point that paths reach. Clamp the argument "
            "of each sqrt, log and division."
        )
    hidden = 0.0
    if payoff.min() == payoff.max():
        far = torch.cat([_paths(problem, region, steps, noise, reach).x[-1] for reach in _FAR_REACHES])
        hidden = (problem.terminal(far) - payoff[0, 0]).nan_to_num(0.0, 0.0, 0.0).abs().max().item()
    values = _backward_values(problem, paths, payoff)
    kept = slice(len(values) // 2 if problem.stationary else None)  # later, the values feel the end of the span
    t, x, value = (_thin_out(item[kept]) for item in (paths.grid.times, paths.x, values))
    return Pilot(t, x, value, paths.x[-1].flatten(0, 1)[None], payoff.flatten(), steps, hidden)


def pilot_under_policy(critic: Critic, pilot: Pilot, steps: int, explore: Mixture | None, noise: Noise) -> Pilot | None:
    """New scales, if the policy takes paths far from those that the critic was scaled for, or rays are explored."""
    batches = Batches(steps, GROUPS * pilot.x.shape[1], None, SHARES, extrapolated=False, explore=explore)
    paths = training_paths(critic, batches, _GROUPS, noise)[0]
    t, x, end = _thin_out(paths.grid.times), _thin_out(paths.x), paths.x[-1].flatten(0, 1)[None].double()
    payoff = critic.problem.payoff(paths.x[-1])[0]
    # Where it never went, the critic knows nothing of u.
    value = _thin_out(_backward_values(critic.problem, paths, payoff)) if explore else critic(t, x).value
    if not ((explore or critic.strays(t, x)) and value.isfinite().all()):
        return None
    return replace(pilot, t=t, x=x.double(), value=value.double(), end=end, payoff=payoff.flatten().double())
