"""The few numbers that the network sees of x. Each kind gives its values, and its share of the gradient.

The gains on learned weights set how fast each learns beside the others. Saved weights depend on them.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from bsde_rl.methods.actor_critic.time_basis import TIME_TERMS

_PROJECTION_GAIN, _EXTREME_GAIN, _FORM_GAIN = 1.5, 0.2, 0.15
_FORM_SIZE = 1 / 3
_LEAST_EXTREME, _LEAST_PROJECTION = 0.1, 0.3  # of a coordinate's spread: a smaller variation is not blown up
_LEAST_LOGIT = -30  # keeps clear of slow denormal numbers
_CONSTANT = 1e-9  # of the variation of u

# From the gradient so far (None at first) and the value's derivative in these features, to the gradient with them.
AddGradient = Callable[[Tensor | None, Tensor], Tensor]


class Point(NamedTuple):
    t: Tensor
    elapsed: Tensor  # t / T
    basis: Tensor
    x: Tensor
    scaled: Tensor  # x, less its centre and over its spread
    spread: Tensor
    payoff: Tensor
    payoff_slope: Tensor | None  # None if no gradient will be asked for


class Hints(NamedTuple):
    """What the pilot found, for the features to start from."""

    centre: Tensor
    spread: Tensor
    value_scale: Tensor
    directions: Tensor  # in which g varies
    shares: Tensor  # of that variation, along each
    side: int  # 1 if g follows the largest coordinate, and -1 the smallest
    prices: tuple[Tensor, Tensor] | None  # if those are prices: the weight of each or 0, and a typical move of ln x


class Shock(NamedTuple):
    """One step's noise, for second-order moves. sigma is a diagonal, one for each point, or (noise_dim, d)."""

    unit: Tensor  # dw / sqrt(dt)
    excess: Tensor  # its square less one
    sigma: Tensor  # in scaled coordinates
    dt: Tensor  # (groups, 1, 1)


def _add_product(total: Tensor | None, first: Tensor, second: Tensor) -> Tensor:
    return first * second if total is None else total.addcmul_(first, second)


class Feature(nn.Module):
    fades: ClassVar[bool] = False  # early on it says little and may be singular, so it fades in
    starts_in_output: ClassVar[bool] = False  # with weight one, since it starts at zero or as a guess of u
    locates: ClassVar[bool] = False  # its first number tells how far x is from where the network was scaled

    def __init__(self, count: int, dim: int) -> None:
        super().__init__()
        self.count, self.dim = count, dim

    def forward(self, point: Point) -> tuple[Tensor, AddGradient]:
        raise NotImplementedError

    def start(self, hints: Hints) -> None:
        """Set what is not learned."""

    def size(self, variation: Tensor, hints: Hints) -> Tensor:
        """By what to divide each number, given how much it varies on the pilot's paths."""
        return variation

    def second_order(self, point: Point, shock: Shock) -> Tensor | None:
        """Each number's move that is quadratic in the noise, less its mean and over dt, if that is known."""
        return None

    @property
    def work(self) -> float:
        """For each coordinate of a point, beside that of the features that every network has."""
        return 0.0


class Payoff(Feature):
    """g itself."""

    fades = locates = True

    def forward(self, point: Point) -> tuple[Tensor, AddGradient]:
        def add_gradient(total: Tensor | None, sensitivity: Tensor) -> Tensor:
            assert point.payoff_slope is not None
            return _add_product(total, point.payoff_slope, sensitivity)

        return point.payoff[..., None], add_gradient

    def size(self, variation: Tensor, hints: Hints) -> Tensor:
        return torch.where(variation > _CONSTANT * hints.value_scale, variation, hints.value_scale)


class Extreme(Feature):
    """A soft maximum or minimum, which sharpens towards T."""

    locates = True
    slopes: Tensor
    offsets: Tensor

    def __init__(self, count: int, dim: int) -> None:
        super().__init__(count, dim)
        self.register_buffer("slopes", torch.zeros(dim))
        self.register_buffer("offsets", torch.zeros(dim))
        self.shifts, self.sharpness = nn.Parameter(torch.zeros(2, dim)), nn.Parameter(torch.zeros(1, TIME_TERMS))

    def start(self, hints: Hints) -> None:
        self.slopes.copy_(hints.side * hints.spread / hints.spread.median())
        self.offsets.copy_(hints.side * (hints.centre - hints.centre.median()) / hints.spread.median())

    def forward(self, point: Point) -> tuple[Tensor, AddGradient]:
        slope = self.slopes * (1 + _EXTREME_GAIN * self.shifts[0])
        natural = 2 * (1.001 - point.elapsed).rsqrt().to(slope.dtype)  # the inverse of the move that is left
        sharpness = (linear(point.basis[:, :TIME_TERMS], self.sharpness).exp() * natural[:, None])[..., None]
        logits = torch.addcmul(
            (self.offsets + _EXTREME_GAIN * self.shifts[1]) * sharpness, point.scaled, slope * sharpness
        )
        top = logits.detach().amax(-1, keepdim=True)
        weights = (logits - top).clamp(min=_LEAST_LOGIT).exp()
        mass = weights.sum(-1, keepdim=True)
        extreme, shares = (mass.log() + top) / sharpness, weights / mass
        return extreme, lambda total, sensitivity: _add_product(total, shares * sensitivity, slope / point.spread)

    def size(self, variation: Tensor, hints: Hints) -> Tensor:
        return variation.clamp(min=_LEAST_EXTREME)

    @property
    def work(self) -> float:
        return 0.3


class Squares(Feature):
    """Weighted sums of squares. The first starts in scaled coordinates and the second in x's own."""

    locates = True
    initial: Tensor

    def __init__(self, count: int, dim: int) -> None:
        super().__init__(count, dim)
        self.register_buffer("initial", torch.zeros(count, dim))
        self.learned = nn.Parameter(torch.zeros(count, dim))

    def start(self, hints: Hints) -> None:
        self.initial[0] = 1
        self.initial[1] = hints.spread.square() / hints.spread.square().mean()

    def forward(self, point: Point) -> tuple[Tensor, AddGradient]:
        weights = self.initial + self.learned

        def add_gradient(total: Tensor | None, sensitivity: Tensor) -> Tensor:
            return _add_product(total, sensitivity @ (2 * weights / point.spread), point.scaled)

        return linear(point.scaled.square(), weights), add_gradient

    def size(self, variation: Tensor, hints: Hints) -> Tensor:
        return torch.full_like(variation, max(variation[0].item(), self.dim**0.5) * self.count**0.5)

    def second_order(self, point: Point, shock: Shock) -> Tensor:
        weights, (unit, excess, sigma, _) = self.initial + self.learned, shock
        if sigma.ndim == 2:
            return linear((unit @ sigma).square() - sigma.square().sum(0), weights)
        return linear(excess, weights * sigma.square()) if sigma.ndim == 1 else linear(excess * sigma.square(), weights)


class Projections(Feature):
    """They start from the directions in which g varies."""

    initial: Tensor

    def __init__(self, count: int, dim: int) -> None:
        super().__init__(count, dim)
        self.register_buffer("initial", torch.zeros(count, dim))
        self.learned = nn.Parameter(torch.zeros(count, dim))

    def start(self, hints: Hints) -> None:
        self.initial.copy_(hints.directions)

    def forward(self, point: Point) -> tuple[Tensor, AddGradient]:
        directions = self.initial + self.learned * (_PROJECTION_GAIN / self.dim**0.5)

        def add_gradient(total: Tensor | None, sensitivity: Tensor) -> Tensor:
            own = sensitivity @ (directions / point.spread)
            return own if total is None else own.add_(total)

        return linear(point.scaled, directions), add_gradient

    def size(self, variation: Tensor, hints: Hints) -> Tensor:
        """A direction that holds little of g starts with little say."""
        return variation.clamp(min=_LEAST_PROJECTION) / (2 * hints.shares).clamp(1 / self.dim, 1)


class Forms(Feature):
    """Full quadratic forms."""

    starts_in_output = True

    def __init__(self, count: int, dim: int) -> None:
        super().__init__(count, dim)
        self.learned = nn.ParameterList(torch.zeros(dim, dim) for _ in range(count))

    def _matrices(self) -> list[Tensor]:
        return [(form + form.T) * (_FORM_GAIN / self.dim) for form in self.learned]

    def forward(self, point: Point) -> tuple[Tensor, AddGradient]:
        images = [point.scaled @ form for form in self._matrices()]

        def add_gradient(total: Tensor | None, sensitivity: Tensor) -> Tensor:
            own = images[0] * sensitivity[..., :1]
            for index, image in enumerate(images[1:], 1):
                own.addcmul_(image, sensitivity[..., index, None])
            return _add_product(total, own, 2 / point.spread)

        return torch.stack([(image * point.scaled).sum(-1) for image in images], -1), add_gradient

    def size(self, variation: Tensor, hints: Hints) -> Tensor:
        return torch.full_like(variation, _FORM_SIZE)

    def second_order(self, point: Point, shock: Shock) -> Tensor:
        forms, (unit, _, sigma, _) = self._matrices(), shock
        if sigma.ndim == 2:
            forms = [sigma @ form @ sigma.T for form in forms]
            means = [form.trace() for form in forms]
        else:
            unit, variance = unit * sigma, sigma.square()
            means = [variance @ form.diagonal() for form in forms]
        return torch.stack([((unit @ form) * unit).sum(-1) - mean for form, mean in zip(forms, means, strict=True)], -1)

    @property
    def work(self) -> float:
        return self.count * (0.15 + self.dim / 500)
