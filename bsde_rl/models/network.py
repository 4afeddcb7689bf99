"""The tuned model's network: a critic V(t, x) whose gradient in x is the actor.

A few features of x feed a small trunk, and also reach the output directly with weights that depend on time:

- projections, which start from the directions in which g varies;
- sums of squares with learned weights, and in later stages full quadratic forms;
- a soft maximum or minimum, when g depends on one extreme coordinate at a time;
- g itself.

The gradient is written out by the chain rule. That costs one more pass through the trunk and needs no second
derivatives in training.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from bsde_rl.core.noise import Noise

_POLYNOMIALS, _LAYERS = 7, 3
TIME_TERMS = _POLYNOMIALS + _LAYERS
SQUARES = 3
TREND_TERMS = 3
CENTRE_TERMS = 5
_INPUT_BOUND = 5.0
_LEVEL_GAIN = 4.0  # the level may have much further to go than any slope

PullBack = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Shape:
    dim: int
    noise_dim: int
    horizon: float
    width: int
    projections: int
    forms: int
    pools: int  # 0 or 1
    kinked: bool  # g is not smooth, so it must not reach the output at early times
    heavy_tails: bool  # a few paths carry most of g, so estimates sample them more often
    sigma_shape: tuple[int, ...]  # of the typical sigma: (d,) if diagonal, (noise_dim, d), or (0,) if too large

    @property
    def features(self) -> list[int]:
        return [1, self.pools, SQUARES, self.projections, self.forms]


class Reading(NamedTuple):
    value: Tensor  # (groups, rows)
    gradient: Tensor  # (groups, rows, d)
    hidden: Tensor  # (groups, rows, width)
    curvature: Tensor  # (groups, rows, squares + forms): the value's derivative in each quadratic feature


def time_basis(t: Tensor, horizon: float) -> Tensor:
    """Chebyshev polynomials in the square root of the time left, the scale on which a kink smooths out.

    Damping the high orders slows their learning, which keeps the gradient at t = 0 from wobbling. The last
    terms are ever thinner layers at T, such as a strong control makes.
    """
    order = torch.arange(_POLYNOMIALS, device=t.device, dtype=t.dtype)
    left = (1 - t[:, None] / horizon).clamp(0, 1)
    polynomials = ((2 * left.sqrt() - 1).acos() * order).cos() / (1 + order / 2) ** 2
    return torch.cat([polynomials, 0.3 / (1 + 8 * 6 ** order[:_LAYERS] * left)], 1)


def _silu(argument: Tensor) -> tuple[Tensor, Tensor]:
    """SiLU and its derivative."""
    gate = argument.sigmoid()
    activation = argument * gate
    return activation, torch.addcmul(activation, gate, 1 - activation)


class Network(nn.Module):
    centre: Tensor
    spread: Tensor
    value_scale: Tensor
    baseline: Tensor
    trend: Tensor
    feature_scale: Tensor
    directions: Tensor
    square_weights: Tensor
    pool_weights: Tensor
    pool_offsets: Tensor

    def __init__(self, shape: Shape, noise: Noise) -> None:
        super().__init__()
        self.shape = shape
        dim, width, count = shape.dim, shape.width, sum(shape.features)

        def zeros(*size: int) -> Tensor:
            return torch.zeros(size, device=noise.device, dtype=torch.float32)

        for name, size in {
            "centre": (CENTRE_TERMS, dim),
            "spread": (dim,),
            "value_scale": (),
            "baseline": (TIME_TERMS,),
            "trend": (TREND_TERMS, count),
            "feature_scale": (count,),
            "directions": (shape.projections, dim),
            "square_weights": (SQUARES, dim),
            "pool_weights": (dim,),
            "pool_offsets": (dim,),
        }.items():
            self.register_buffer(name, zeros(*size))
        self.projections = nn.Parameter(zeros(shape.projections, dim))
        self.squares = nn.Parameter(zeros(SQUARES, dim))
        self.forms = nn.ParameterList(zeros(dim, dim) for _ in range(shape.forms))
        self.pool_shifts = nn.Parameter(zeros(2, dim if shape.pools else 0))
        self.first = nn.Parameter(noise.normal(width, count) * 0.35)
        self.turn = nn.Parameter(zeros(width, count))
        self.second = nn.Parameter(noise.normal(width, width) / width**0.5)
        self.head = nn.Parameter(zeros(1, width))
        # Each of these maps the time basis to coefficients.
        self.first_bias = nn.Parameter(noise.normal(width, TIME_TERMS) * 0.5)
        self.first_gain = nn.Parameter(zeros(width, TIME_TERMS))
        self.direct = nn.Parameter(zeros(1 + count, TIME_TERMS))
        self.sharpness = nn.Parameter(zeros(shape.pools, TIME_TERMS))

    def quadratic_weights(self) -> tuple[Tensor, list[Tensor]]:
        """The weights of the sums of squares, and the symmetric matrix of each form."""
        damping = 0.15 / self.shape.dim
        return self.square_weights + self.squares, [(form + form.T) * damping for form in self.forms]

    def _pool(self, t: Tensor, basis: Tensor, scaled: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The soft extreme, each coordinate's share in it, and the slope of the pooled variable."""
        slope = self.pool_weights * (1 + 0.2 * self.pool_shifts[0])
        natural = 2 * (1.001 - t / self.shape.horizon).rsqrt().to(basis.dtype)
        sharpness = (linear(basis, self.sharpness).exp() * natural[:, None])[..., None]
        logits = torch.addcmul((self.pool_offsets + 0.2 * self.pool_shifts[1]) * sharpness, scaled, slope * sharpness)
        top = logits.detach().amax(-1, keepdim=True)
        weights = (logits - top).clamp(min=-30).exp()  # the clamp keeps clear of slow denormal numbers
        total = weights.sum(-1, keepdim=True)
        return (total.log() + top) / sharpness, weights / total, slope

    def scale(self, basis: Tensor, x: Tensor) -> Tensor:
        return (x - (basis[:, :CENTRE_TERMS] @ self.centre)[:, None]).div_(self.spread)

    def standardise(self, basis: Tensor, features: Tensor) -> Tensor:
        return (features - (basis[:, :TREND_TERMS] @ self.trend)[:, None]) * self.feature_scale

    def _fade(self, t: Tensor, dtype: torch.dtype) -> Tensor:
        """Early on, g says little and may be singular, so it fades in. Shape (groups, 1, features)."""
        share = (t / self.shape.horizon).square().to(dtype)[:, None, None]
        return torch.cat([share, share.new_ones(len(t), 1, sum(self.shape.features) - 1)], -1)

    def direct_terms(self, t: Tensor, basis: Tensor, x: Tensor, payoff: Tensor) -> Tensor:
        """What each row of `direct` multiplies in the value."""
        features = self.standardise(basis, self.features(t, basis, self.scale(basis, x), payoff)[0])
        features = features * self._fade(t, x.dtype) if self.shape.kinked else features
        return self.value_scale * torch.cat([torch.full_like(features[..., :1], _LEVEL_GAIN), features], -1)

    def forward(self, t: Tensor, x: Tensor, payoff: Tensor, payoff_slope: Tensor) -> Reading:
        basis = time_basis(t, self.shape.horizon).to(x.dtype)
        scaled = self.scale(basis, x)
        features, pull_back = self.features(t, basis, scaled, payoff)
        features = self.standardise(basis, features)

        elapsed, fade = (t / self.shape.horizon).to(x.dtype)[:, None, None], self._fade(t, x.dtype)
        gain = (1.5 * linear(basis, self.first_gain)).exp()[:, None]
        weights = torch.addcmul(self.first, self.turn, 2 - 4 * elapsed) * (gain.mT * fade)
        # The trunk's inputs are bounded, which leaves the far tails to the direct terms: those extrapolate well.
        squash = (features * (1 / _INPUT_BOUND)).square().add(1).rsqrt()
        first, first_slope = _silu(
            torch.baddbmm(linear(basis, self.first_bias)[:, None] * gain, features * squash, weights.mT)
        )
        second, second_slope = _silu(linear(first, self.second))
        hidden = first + second
        direct = linear(basis, self.direct)[:, None]
        level, direct = direct[..., 0], direct[..., 1:]
        if self.shape.kinked:
            direct = direct * fade
        if forms := self.shape.forms:  # a form starts at zero, so its weight must not
            direct = torch.cat([direct[..., :-forms], direct[..., -forms:] + basis[:, None, :forms]], -1)
        value = hidden @ self.head[0] + (features * direct).sum(-1) + _LEVEL_GAIN * level

        sensitivity = (second_slope @ (self.head.T * self.second) + self.head) * first_slope
        sensitivity = torch.addcmul(direct, sensitivity @ weights, squash**3) * (self.feature_scale * self.value_scale)
        gradient, curvature = pull_back(sensitivity, payoff_slope)
        return Reading((basis @ self.baseline)[:, None] + self.value_scale * value, gradient, hidden, curvature)

    def features(self, t: Tensor, basis: Tensor, scaled: Tensor, payoff: Tensor) -> tuple[Tensor, PullBack]:
        """The raw features, and the map from derivatives in them to the gradient in x."""
        projections = self.directions + self.projections * (1.5 / self.shape.dim**0.5)
        squares, forms = self.quadratic_weights()
        images = [scaled @ form for form in forms]
        features = [payoff[..., None], linear(scaled.square(), squares), linear(scaled, projections)]
        if self.shape.pools:
            extreme, shares, pool_slope = self._pool(t, basis, scaled)
            features.insert(1, extreme)
        features += [(image * scaled).sum(-1, keepdim=True) for image in images]

        def pull_back(sensitivity: Tensor, payoff_slope: Tensor) -> tuple[Tensor, Tensor]:
            by_payoff, by_pool, by_square, by_projection, by_form = sensitivity.split(self.shape.features, -1)
            gradient = (by_projection @ (projections / self.spread)).addcmul_(payoff_slope, by_payoff)
            gradient.addcmul_(by_square @ (2 * squares / self.spread), scaled)
            if self.shape.pools:
                gradient.addcmul_(shares * by_pool, pool_slope / self.spread)
            if images:
                total = images[0] * by_form[..., :1]
                for index, image in enumerate(images[1:], 1):
                    total.addcmul_(image, by_form[..., index, None])
                gradient.addcmul_(total, 2 / self.spread)
            return gradient, torch.cat([by_square, by_form], -1)

        return torch.cat(features, -1), pull_back
