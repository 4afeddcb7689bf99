"""Choose the default critic's features and scales from the pilot."""

from dataclasses import replace
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import normalize

from bsde_rl.methods.actor_critic.feature_critic import MOST_DENSE, FeatureCritic, dense_features
from bsde_rl.methods.actor_critic.features import Hints
from bsde_rl.methods.actor_critic.foresight import count_foresight
from bsde_rl.methods.actor_critic.network import CENTRE_TERMS, TREND_TERMS, Network, Shape
from bsde_rl.methods.actor_critic.pilot import Pilot
from bsde_rl.methods.actor_critic.sums import Sums, Table
from bsde_rl.methods.actor_critic.time_basis import time_basis_for
from bsde_rl.noise import Noise
from bsde_rl.paths.directions import main_directions
from bsde_rl.problem.problem import Problem

_SQUARES, _PROJECTIONS, _LEADERS = 3, 8, 2
_DENSE_AT_ONCE = 32  # up to this d, quadratic forms cost too little to wait for a sign that they are needed
_COUPLED = 0.03  # of g's squared slope, which neither projections nor squares can hold
_ONE_COORDINATE = 0.95  # of g's squared slope
_KINKED = 9  # between the ratios of a kinked slope, 4, and of a smooth one, 16
_RIDGE = 1e-6
_LEAST_SPREAD = 0.02  # of a coordinate's whole range, which its drift may make far larger than its noise
_NO_NOISE = 1e-9  # of that range
_SPANNED = 1e-3  # of g's variation


def _regress(basis: Tensor, values: Tensor) -> Tensor:
    gram = basis.T @ basis
    ridge = _RIDGE * (gram.trace() or 1.0) * torch.eye(len(gram), device=gram.device, dtype=gram.dtype)
    ridge[0, 0] *= 1e-9  # the first term may carry a large offset
    return torch.linalg.solve_ex(gram + ridge, basis.T @ values).result.nan_to_num(0.0, 0.0, 0.0)


def _extreme_side(slope: Tensor, scaled: Tensor) -> int:
    """1 if g follows the largest coordinate, -1 the smallest, and 0 if it follows no single changing one."""
    active = slope.any(1)
    share, leader = (slope[active].square() / slope[active].square().sum(1, keepdim=True)).max(1)
    if len(leader.unique()) < 2 or share.mean() < _ONE_COORDINATE:
        return 0
    scaled = (scaled - scaled.mean(0))[active]
    return 1 if (scaled.gather(1, leader[:, None]).mean() > scaled.mean()) else -1


def _prices(problem: Problem, pilot: Pilot, slope: Tensor) -> tuple[Tensor, Tensor] | None:
    """If g follows one of several positive, noisy coordinates: what a unit of each counts, and their move in ln x."""
    end = pilot.end[0]
    noisy = problem.diffuse(pilot.t.new_zeros(len(end)), end, end.new_ones(len(end), problem.noise_dim).cumsum(1).sin())
    priced = (pilot.x.amin((0, 1)) > 0) & noisy.any(0)
    leads = (slope != 0) & priced
    if leads.any(0).sum() < 2:
        return None
    # One that never led counts as the others do, either by its price or by its performance since the start.
    seen, units = leads.any(0), (slope.abs() * leads).sum(0) / leads.sum(0)
    guess = min((torch.ones_like(units), 1 / problem.x0), key=lambda guess: (units / guess)[seen].log().std().item())
    factor = (units / guess)[seen].median()
    units = torch.where(seen, units, factor * guess) * priced
    logs = (end * units)[:, priced].log()
    return units / logs.median().exp(), (logs - logs.mean(1, keepdim=True)).std(0).mean()


def _is_kinked(problem: Problem, x: Tensor, spread: Tensor, noise: Noise) -> bool:
    """A move a quarter as long changes a smooth slope 16 times less in mean square, but a kinked one only 4."""
    move, slope = spread * noise.normal(*x.shape, dtype=x.dtype), problem.payoff(x)[1]
    far, near = ((problem.payoff(x + size * move)[1] - slope).square().sum() for size in (0.2, 0.05))
    return bool(far < _KINKED * near or not slope.any())


def _typical_sigma(problem: Problem, pilot: Pilot, spread: Tensor) -> Tensor:
    t, x = pilot.t.new_full((1,), problem.horizon / 2), pilot.x.mean((0, 1))[None, None]
    if problem.structure.diagonal:
        sigma = problem.diffuse(t, x, torch.ones_like(x))[0, 0]
    elif problem.dim * problem.noise_dim <= MOST_DENSE**2:
        identity = torch.eye(problem.noise_dim, device=x.device, dtype=x.dtype)[None]
        sigma = problem.diffuse(t, x.repeat(1, problem.noise_dim, 1), identity)[0]
    else:
        return x.new_zeros(0)
    return (sigma / spread).nan_to_num(0.0, 0.0, 0.0)


def wants_forms(problem: Problem, pilot: Pilot) -> bool:
    """Whether g's slope needs full quadratic forms: it is not of low rank, and not each coordinate's own doing."""
    if not _DENSE_AT_ONCE < problem.dim <= MOST_DENSE:
        return problem.dim <= _DENSE_AT_ONCE
    slope = normalize(problem.payoff(pilot.end)[1][0] * pilot.spread, dim=1, eps=1e-300)
    slope, end = slope[slope.any(1)], pilot.end[0][slope.any(1)]
    if len(slope) < 2 or _extreme_side(slope, end):
        return False
    own, centred = normalize(end - end.mean(0), dim=0, eps=1e-300), slope - slope.mean(0)
    beyond_own = centred.square().sum() - (own * centred).sum(0).square().sum()
    beyond_rank = torch.linalg.eigvalsh(slope.T @ slope)[:-_PROJECTIONS].sum()
    return bool(torch.minimum(beyond_own, beyond_rank) > _COUPLED * len(slope))


def _spread_about(offsets: Tensor, pilot: Pilot) -> Tensor:
    spread = torch.maximum(offsets.std((0, 1)), _LEAST_SPREAD * pilot.spread)
    spread = torch.where(pilot.x.std(1).amax(0) > _NO_NOISE * pilot.spread, spread, pilot.spread)
    # Rounding removes the pilot's noise, which would make equal coordinates look different.
    return spread.median() * (spread / spread.median()).log2().round().exp2()


def _scale_features(network: Network, problem: Problem, pilot: Pilot, hints: Hints) -> None:
    for kind in network.kinds:
        kind.start(hints)
    point = network.point(pilot.t, pilot.x, problem.payoff(pilot.x)[0])
    features, slow = network.raw_features(point)[0], point.basis[:, :TREND_TERMS]
    network.trend.copy_(_regress(slow, features.mean(1)))
    variations = (features - (slow @ network.trend)[:, None]).std((0, 1)).split(network.counts)
    sizes = torch.cat([kind.size(own, hints) for kind, own in zip(network.kinds, variations, strict=True)])
    network.feature_scale.copy_(1 / sizes)
    # A g that the other features already span adds nothing, and unlike them it has no known Hessian.
    final = features[pilot.t == pilot.t.max()].flatten(0, 1)
    final = (final - final.mean(0)) / sizes
    payoff, others = final[:, network.fading], final[:, ~network.fading]
    if (payoff - others @ _regress(others, payoff)).std() < _SPANNED * payoff.std():
        network.feature_scale[network.fading] = 0


@torch.no_grad()
def build_critic(
    problem: Problem, pilot: Pilot, width: int, dense: bool, noise: Noise, table: Table | None = None
) -> FeatureCritic:
    """An untrained critic whose inputs and output are of order one on the pilot's paths."""
    double = replace(problem, dtype=torch.float64)
    time_basis = time_basis_for(problem, problem.calendar)
    dim, basis = problem.dim, time_basis(pilot.t)
    # The centre moves with time, or a strong drift would drown the variation that matters.
    course = _regress(basis[:, :CENTRE_TERMS], pilot.x.mean(1))
    offsets = pilot.x - (basis[:, :CENTRE_TERMS] @ course)[:, None]
    centre, spread = pilot.end[0].mean(0), _spread_about(offsets, pilot)
    slope, kinked = double.payoff(pilot.end)[1][0], _is_kinked(double, pilot.end, spread, noise)
    side, sigma = _extreme_side(slope * spread, (pilot.end[0] - centre) / spread), _typical_sigma(double, pilot, spread)
    counts = {"payoff": 1, "extreme": abs(side), "squares": _SQUARES, "projections": min(dim, _PROJECTIONS)}
    prices = _prices(double, pilot, slope) if side and problem.agenda else None
    if prices is not None:
        counts |= {"extreme": 0, "leaders": _LEADERS}
    floor = sum(counts.values()) if problem.agenda.exercises else None
    counts["foresight"] = count_foresight(double)
    features = {name: count for name, count in counts.items() if count} | dense_features(dim, dense)
    features |= {"sums": 1} if table else {}
    shape = Shape(dim, problem.noise_dim, width, features, kinked, pilot.heavy_tails, tuple(sigma.shape), floor)

    critic = FeatureCritic(double, shape, time_basis, noise)
    network = critic.network
    if table:
        cast(Sums, network.features["sums"]).fill(table)
    critic.variates.sigma.copy_(sigma)
    network.centre.copy_(course)
    network.spread.copy_(spread)
    network.value_scale.copy_(pilot.value_scale)
    smooth = time_basis.terms - time_basis.date_terms
    network.baseline[:smooth] = _regress(basis[:, :smooth], pilot.value.mean(1))
    if not slope.any():  # g is constant or a step, so regress the values instead
        slope = torch.einsum("gr,grd->d", pilot.value - pilot.value.mean(1, keepdim=True), offsets)[None] / spread**2
    directions, shares = main_directions(slope * spread, features["projections"], noise)
    _scale_features(network, double, pilot, Hints(centre, spread, pilot.value_scale, directions, shares, side, prices))
    return critic.bound_to(problem)
