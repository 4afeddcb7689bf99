"""The tuned model's network: a critic V(t, x) whose gradient in x is the actor.

A few features of x feed a small trunk, and also reach the output directly with weights that depend on time.
The gradient is written out by the chain rule. That costs one more pass through the trunk and needs no second
derivatives in training.
"""

from dataclasses import dataclass
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad, softplus

from bsde_rl.methods.actor_critic.features import (
    AddGradient,
    Extreme,
    Feature,
    Forms,
    Payoff,
    Point,
    Projections,
    Squares,
)
from bsde_rl.methods.actor_critic.foresight import Foresight
from bsde_rl.methods.actor_critic.leaders import Leaders
from bsde_rl.methods.actor_critic.sums import Sums
from bsde_rl.methods.actor_critic.time_basis import TimeBasis
from bsde_rl.noise import Noise

TREND_TERMS = 3
CENTRE_TERMS = 5
_INPUT_BOUND = 5.0  # the far tails are left to the direct terms, which extrapolate well
_LEVEL_GAIN = 4.0  # the level may have much further to go than any slope
_SHARPENING_GAIN = 1.5
_FIRST_WEIGHTS, _FIRST_BIASES = 0.35, 0.5  # so that units start where SiLU bends
_FIRST_CARRY, _FLOOR_WIDTH = 0.02, 0.025  # of the variation of u
_CARRY_GAIN, _FAR_BELOW = 0.025, -30.0
_NEW_FEATURE_SCALE = 3.0  # of one that is added to a trained network; it starts at zero, so it has none of its own

# These names are part of the saved format.
FEATURES: dict[str, type[Feature]] = {
    "payoff": Payoff,
    "extreme": Extreme,
    "squares": Squares,
    "projections": Projections,
    "forms": Forms,
    "sums": Sums,
    "foresight": Foresight,
    "leaders": Leaders,
}


@dataclass(frozen=True)
class Shape:
    dim: int
    noise_dim: int
    width: int
    features: dict[str, int]  # how many of each kind. A network that grows adds its new kinds at the end.
    kinked: bool  # g is not smooth, so it must not reach the output at early times
    heavy_tails: bool
    sigma_shape: tuple[int, ...]  # of the typical sigma: (d,) if diagonal, (noise_dim, d), or (0,) if too large
    floor: int | None = None  # which of all the features is the payoff of exercise


class Output(NamedTuple):
    value: Tensor  # (groups, rows)
    gradient: Tensor  # (groups, rows, d)
    hidden: Tensor  # (groups, rows, width)
    sensitivities: tuple[Tensor, ...]  # the value's derivatives in each kind of feature
    point: Point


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
    fading: Tensor
    direct_start: Tensor

    def __init__(self, shape: Shape, time_basis: TimeBasis, noise: Noise) -> None:
        super().__init__()
        self.time_basis, terms = time_basis, time_basis.terms
        self.shape, self.counts = shape, list(shape.features.values())
        dim, width, count = shape.dim, shape.width, sum(self.counts)
        self.features = nn.ModuleDict({name: FEATURES[name](size, dim) for name, size in shape.features.items()})
        for name, size in {
            "centre": (CENTRE_TERMS, dim),
            "spread": (dim,),
            "value_scale": (),
            "baseline": (terms,),
            "trend": (TREND_TERMS, count),
        }.items():
            self.register_buffer(name, torch.zeros(size))
        self.register_buffer("feature_scale", torch.full((count,), _NEW_FEATURE_SCALE))
        self.register_buffer(
            "fading", torch.tensor([kind.fades for kind in self.kinds for _ in range(kind.count)]), False
        )
        starts = [torch.eye(kind.count, terms) * kind.starts_in_output for kind in self.kinds]
        self.register_buffer("direct_start", torch.cat([torch.zeros(1, terms), *starts]), persistent=False)
        self.first = nn.Parameter(noise.normal(width, count) * _FIRST_WEIGHTS)
        self.turn = nn.Parameter(torch.zeros(width, count))  # how the first layer changes with time
        self.second = nn.Parameter(noise.normal(width, width) / width**0.5)
        self.head = nn.Parameter(torch.zeros(1, width))
        # Each of these maps the time basis to coefficients.
        biases = noise.normal(width, terms - time_basis.date_terms) * _FIRST_BIASES
        self.first_bias = nn.Parameter(pad(biases, (0, time_basis.date_terms)))
        self.first_gain = nn.Parameter(torch.zeros(width, terms))
        self.direct = nn.Parameter(torch.zeros(1 + count, terms))
        if shape.floor is not None:
            self.carry = nn.Parameter(torch.zeros(2, terms))
        self.to(noise.device)

    @property
    def kinds(self) -> list[Feature]:
        return cast(list[Feature], list(self.features.values()))

    def point(self, t: Tensor, x: Tensor, payoff: Tensor, payoff_slope: Tensor | None = None) -> Point:
        basis = self.time_basis(t).to(x.dtype)
        scaled = (x - (basis[:, :CENTRE_TERMS] @ self.centre)[:, None]).div_(self.spread)
        elapsed = self.time_basis.clock(t) / self.time_basis.horizon
        return Point(t, elapsed, basis, x, scaled, self.spread, payoff, payoff_slope)

    def raw_features(self, point: Point) -> tuple[Tensor, tuple[AddGradient, ...]]:
        values, adders = zip(*(kind.forward(point) for kind in self.kinds), strict=True)
        return torch.cat(values, -1), adders

    def standardise(self, point: Point, features: Tensor) -> Tensor:
        return (features - (point.basis[:, :TREND_TERMS] @ self.trend)[:, None]) * self.feature_scale

    def _fade(self, point: Point) -> Tensor:
        """Of shape (groups, 1, features)."""
        return torch.where(self.fading, point.elapsed.square().to(point.basis.dtype)[:, None, None], 1.0)

    def direct_terms(self, t: Tensor, x: Tensor, payoff: Tensor) -> Tensor:
        """What each row of `direct` multiplies in the value."""
        point = self.point(t, x, payoff)
        features = self.standardise(point, self.raw_features(point)[0])
        features = features * self._fade(point) if self.shape.kinked else features
        return self.value_scale * torch.cat([torch.full_like(features[..., :1], _LEVEL_GAIN), features], -1)

    def _floored(self, basis: Tensor, features: Tensor, value: Tensor, sensitivity: Tensor) -> tuple[Tensor, Tensor]:
        """A soft maximum of the value and the payoff less its carry, which is all that V is where the holder stops.

        There the trunk need only stay below, and the small carry is learned on its own scale.
        """
        level, slope = (_CARRY_GAIN * linear(basis, self.carry))[..., None].unbind(1)
        floor = torch.addcmul((level - _FIRST_CARRY) * self.value_scale, 1 + slope, features[..., self.shape.floor])
        width = _FLOOR_WIDTH * self.value_scale
        above = ((value - floor) / width).clamp(min=_FAR_BELOW)
        gate = above.sigmoid()
        own = torch.eye(features.shape[-1], device=gate.device, dtype=gate.dtype)[self.shape.floor]
        return floor + width * softplus(above), torch.addcmul(
            sensitivity * gate[..., None], ((1 - gate) * (1 + slope))[..., None], own
        )

    def forward(self, t: Tensor, x: Tensor, payoff: Tensor, payoff_slope: Tensor) -> Output:
        point = self.point(t, x, payoff, payoff_slope)
        raw, adders = self.raw_features(point)
        features, basis, fade = self.standardise(point, raw), point.basis, self._fade(point)

        gain = (_SHARPENING_GAIN * linear(basis, self.first_gain)).exp()[:, None]
        weights = torch.addcmul(self.first, self.turn, 2 - 4 * point.elapsed.to(x.dtype)[:, None, None]) * (
            gain.mT * fade
        )
        squash = (features * (1 / _INPUT_BOUND)).square().add(1).rsqrt()
        first, first_slope = _silu(
            torch.baddbmm(linear(basis, self.first_bias)[:, None] * gain, features * squash, weights.mT)
        )
        second, second_slope = _silu(linear(first, self.second))
        hidden = first + second
        direct = linear(basis, self.direct + self.direct_start)[:, None]
        level, direct = direct[..., 0], direct[..., 1:] * fade if self.shape.kinked else direct[..., 1:]
        value = hidden @ self.head[0] + (features * direct).sum(-1) + _LEVEL_GAIN * level

        sensitivity = (second_slope @ (self.head.T * self.second) + self.head) * first_slope
        sensitivity = torch.addcmul(direct, sensitivity @ weights, squash**3) * (self.feature_scale * self.value_scale)
        value = (basis @ self.baseline)[:, None] + self.value_scale * value
        if self.shape.floor is not None:
            value, sensitivity = self._floored(basis, raw, value, sensitivity)
        sensitivities, gradient = sensitivity.split(self.counts, -1), None
        for add_gradient, own in zip(reversed(adders), reversed(sensitivities), strict=True):
            gradient = add_gradient(gradient, own)
        assert gradient is not None
        return Output(value, gradient, hidden, sensitivities, point)
