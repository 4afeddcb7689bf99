"""Soft maxima and minima of prices, for payoffs that follow the best or the worst of several."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from bsde_rl.methods.actor_critic.features import AddGradient, Feature, Hints, Point
from bsde_rl.methods.actor_critic.time_basis import TIME_TERMS

_GAIN = 0.2
_SHARPENING = 2.5  # of each mean's power over that of the one before
_LEAST_LOGIT, _LEFT_OUT = -30.0, -1e4  # the first keeps clear of slow denormal numbers
_TINY = 1e-30


class Leaders(Feature):
    """Power means, (sum of (a x)^p)^(1/p), which unlike a soft maximum of x scale with the prices."""

    locates = True
    offsets: Tensor  # ln a
    excluded: Tensor  # a logit for the coordinates that are not prices
    power: Tensor  # at the start: signed, and the inverse of a price's typical move in logarithms

    def __init__(self, count: int, dim: int) -> None:
        super().__init__(count, dim)
        for name, shape in {"offsets": (dim,), "excluded": (dim,), "power": ()}.items():
            self.register_buffer(name, torch.zeros(shape))
        self.shifts = nn.Parameter(torch.zeros(3, dim))
        self.sharpness = nn.Parameter(torch.zeros(count, TIME_TERMS))

    def start(self, hints: Hints) -> None:
        assert hints.prices is not None
        units, move = hints.prices
        self.offsets.copy_(torch.where(units > 0, units, 1.0).log())
        self.excluded.copy_(_LEFT_OUT * (units == 0))
        self.power.copy_(hints.side / move)

    def forward(self, point: Point) -> tuple[Tensor, AddGradient]:
        x, left = point.x.clamp(min=_TINY), (1.001 - point.elapsed).to(point.x.dtype)[:, None, None]
        shifts, root = _GAIN * self.shifts / self.power.abs(), left.sqrt()
        slope = 1 + _GAIN * self.shifts[2] * root
        logs = torch.addcmul(shifts[0] * root + shifts[1] * left, x.log() + self.offsets, slope)
        top = (logs.detach() * self.power.sign() + self.excluded).amax(-1, keepdim=True) * self.power.sign()
        powers = linear(point.basis[:, :TIME_TERMS], self.sharpness).exp()[:, None] * (self.power / root)
        behind, means, weights = logs - top, [], []
        for index in range(self.count):
            power = powers[..., index, None] * _SHARPENING**index
            terms = torch.addcmul(self.excluded, behind, power).clamp(min=_LEAST_LOGIT).exp()
            mass = terms.sum(-1, keepdim=True)
            means.append((top + mass.log() / power).exp())
            weights.append((terms, means[-1] / mass))

        def add_gradient(total: Tensor | None, sensitivity: Tensor) -> Tensor:
            own = weights[0][0] * (weights[0][1] * sensitivity[..., :1])
            for index, (terms, factor) in enumerate(weights[1:], 1):
                own = own.addcmul_(terms, factor * sensitivity[..., index, None])
            own = own * torch.where(self.excluded == 0, slope, 0.0) / x
            return own if total is None else own.add_(total)

        return torch.cat(means, -1), add_gradient

    @property
    def work(self) -> float:
        return 0.3 + 0.25 * self.count
