"""Choose the tuned model's features and scales from the pilot, and enlarge a trained one."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from bsde_rl.core.noise import Noise
from bsde_rl.core.problem import Problem
from bsde_rl.models.actor_critic import Agent
from bsde_rl.models.network import CENTRE_TERMS, SQUARES, TREND_TERMS, Shape, time_basis
from bsde_rl.models.pilot import Pilot

_MOST_DENSE = 256  # beyond this a d x d form would cost more than everything else
_HEAVY_KURTOSIS = 25
_FORMS, _FORM_SCALE = 3, 3.0
_PROJECTIONS = 8


def _regress(basis: Tensor, values: Tensor) -> Tensor:
    gram = basis.T @ basis
    ridge = 1e-6 * gram.trace() * torch.eye(len(gram), device=gram.device, dtype=gram.dtype)
    ridge[0, 0] *= 1e-9  # the first term may carry a large offset
    return torch.linalg.solve(gram + ridge, basis.T @ values)


def _extreme_side(slope: Tensor, scaled: Tensor) -> int:
    """1 if g follows the largest coordinate, -1 the smallest, and 0 if it follows no single changing one."""
    active = slope.any(1)
    share, leader = (slope[active].square() / slope[active].square().sum(1, keepdim=True)).max(1)
    if len(leader.unique()) < 2 or share.mean() < 0.95:
        return 0
    scaled = (scaled - scaled.mean(0))[active]
    return 1 if (scaled.gather(1, leader[:, None]).mean() > scaled.mean()) else -1


def main_directions(slope: Tensor, count: int, noise: Noise) -> tuple[Tensor, Tensor]:
    """The orthonormal directions that hold most of these rows, and the sum of squares along each, as a share."""
    slope = slope / slope.norm().clamp(min=1e-300)
    directions = noise.normal(slope.shape[1], count, dtype=slope.dtype)
    for _ in range(3):  # subspace iteration; the small shift keeps the rank full
        directions = torch.linalg.qr(slope.T @ (slope @ directions) + 1e-6 * directions).Q
    shares, rotation = torch.linalg.eigh((slope @ directions).T @ (slope @ directions))
    return (directions @ rotation).T, shares


def _is_kinked(problem: Problem, x: Tensor, spread: Tensor, noise: Noise) -> bool:
    """A move a quarter as long changes a smooth slope 16 times less in mean square, but a kinked one only 4."""
    move, slope = spread * noise.normal(*x.shape, dtype=x.dtype), problem.payoff(x)[1]
    far, near = ((problem.payoff(x + size * move)[1] - slope).square().sum() for size in (0.2, 0.05))
    return bool(far < 9 * near or not slope.any())


def _typical_sigma(problem: Problem, pilot: Pilot, spread: Tensor) -> Tensor:
    t, x = pilot.t.new_full((1,), problem.horizon / 2), pilot.x.mean((0, 1))[None, None]
    if problem.diagonal:
        sigma = problem.grouped("diffuse", t, x, torch.ones_like(x))[0, 0]
    elif problem.dim * problem.noise_dim <= _MOST_DENSE**2:
        identity = torch.eye(problem.noise_dim, device=x.device, dtype=x.dtype)[None]
        sigma = problem.grouped("diffuse", t, x.repeat(1, problem.noise_dim, 1), identity)[0]
    else:
        return x.new_zeros(0)
    return (sigma / spread).nan_to_num(0.0, 0.0, 0.0)


def couples_coordinates(problem: Problem, pilot: Pilot) -> bool:
    """Whether g's slope needs full quadratic forms: it is not of low rank, and not each coordinate's own doing."""
    if problem.dim > _MOST_DENSE:
        return False
    slope = normalize(problem.payoff(pilot.end)[1][0] * pilot.spread, dim=1, eps=1e-300)
    slope, end = slope[slope.any(1)], pilot.end[0][slope.any(1)]
    if len(slope) < 2 or _extreme_side(slope, end):
        return False
    own, centred = normalize(end - end.mean(0), dim=0, eps=1e-300), slope - slope.mean(0)
    beyond_own = centred.square().sum() - (own * centred).sum(0).square().sum()
    beyond_rank = torch.linalg.eigvalsh(slope.T @ slope)[:-_PROJECTIONS].sum()
    return bool(torch.minimum(beyond_own, beyond_rank) > 0.03 * len(slope))


def _forms(dim: int, dense: bool) -> int:
    return _FORMS if dense and 1 < dim <= _MOST_DENSE else 0


@torch.no_grad()
def grow(smaller: Agent, width: int, dense: bool, noise: Noise) -> Agent:
    """A copy of a trained model, perhaps wider and with quadratic forms. New units begin with no say in the output."""
    agent = Agent(smaller.problem, replace(smaller.shape, width=width, forms=_forms(smaller.shape.dim, dense)), noise)
    agent.network.second[: smaller.shape.width] = 0
    agent.network.feature_scale.fill_(_FORM_SCALE)
    known = smaller.state_dict()
    for name, tensor in agent.state_dict().items():
        if name in known:
            tensor[tuple(map(slice, known[name].shape))] = known[name]
    return agent


@torch.no_grad()
def build_agent(problem: Problem, pilot: Pilot, width: int, dense: bool, noise: Noise) -> Agent:
    """An untrained model whose inputs and output are of order one on the pilot's paths."""
    double = replace(problem, dtype=torch.float64)
    dim, basis = problem.dim, time_basis(pilot.t, problem.horizon)
    # The centre moves with time, or a strong drift would drown the variation that matters.
    course = _regress(basis[:, :CENTRE_TERMS], pilot.x.mean(1))
    offsets = pilot.x - (basis[:, :CENTRE_TERMS] @ course)[:, None]
    spread = torch.maximum(offsets.std((0, 1)), 0.02 * pilot.spread)
    spread = torch.where(pilot.x.std(1).amax(0) > 1e-9 * pilot.spread, spread, pilot.spread)
    centre = pilot.end[0].mean(0)
    # Rounding removes the pilot's noise, which would make equal coordinates look different.
    spread = spread.median() * (spread / spread.median()).log2().round().exp2()
    end = (pilot.end[0] - centre) / spread
    payoff, slope = (item[0] for item in double.payoff(pilot.end))
    kinked = _is_kinked(double, pilot.end, spread, noise)
    heavy = bool((((payoff - payoff.mean()) / payoff.std()) ** 4).mean() > _HEAVY_KURTOSIS)
    side = _extreme_side(slope * spread, end)
    sigma = _typical_sigma(double, pilot, spread)
    forms = _forms(dim, dense)
    shape = Shape(
        dim,
        problem.noise_dim,
        problem.horizon,
        width,
        min(dim, _PROJECTIONS),
        forms,
        abs(side),
        kinked,
        heavy,
        tuple(sigma.shape),
    )
    agent = Agent(double, shape, noise)
    network = agent.network
    agent.controls.sigma.copy_(sigma)
    network.centre.copy_(course)
    network.spread.copy_(spread)
    network.value_scale.copy_(pilot.value_scale)
    if not slope.any():  # g is constant or a step, so regress the values instead
        slope = torch.einsum("gr,grd->d", pilot.value - pilot.value.mean(1, keepdim=True), offsets)[None] / spread**2
    directions, shares = main_directions(slope * spread, shape.projections, noise)
    network.directions.copy_(directions)
    network.square_weights[0] = 1
    network.square_weights[1] = spread.square() / spread.square().mean()
    network.pool_weights.copy_(side * spread / spread.median())
    network.pool_offsets.copy_(side * (centre - centre.median()) / spread.median())

    network.baseline.copy_(_regress(basis, pilot.value.mean(1)))
    features = network.features(pilot.t, basis, offsets / spread, double.payoff(pilot.x)[0])[0]
    network.trend.copy_(_regress(basis[:, :TREND_TERMS], features.mean(1)))
    variation = (features - (basis[:, :TREND_TERMS] @ network.trend)[:, None]).std((0, 1))
    sizes = variation.split(shape.features)
    sizes[0].copy_(torch.where(sizes[0] > 1e-9 * pilot.value_scale, sizes[0], pilot.value_scale))
    sizes[1].clamp_(min=0.1)
    sizes[2].fill_(max(sizes[2][0].item(), dim**0.5) * SQUARES**0.5)
    sizes[3].clamp_(min=0.3).div_((2 * shares).clamp(1 / dim, 1))
    sizes[4].fill_(1 / _FORM_SCALE)
    network.feature_scale.copy_(1 / variation)
    # A g that the quadratic features already span adds nothing, and unlike them it has no known Hessian.
    final = features[-len(pilot.end[0]) // pilot.x.shape[1] :].flatten(0, 1)
    final = (final - final.mean(0)) / variation
    if (final[:, 0] - final[:, 1:] @ _regress(final[:, 1:], final[:, 0])).std() < 1e-3 * final[:, 0].std():
        network.feature_scale[0] = 0
    agent.problem = problem
    return agent.to(problem.dtype)
