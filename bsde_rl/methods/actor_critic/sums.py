"""A feature that is a function of time and of each coordinate, summed. `lines.py` fills its table."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, normalize

from bsde_rl.methods.actor_critic.features import AddGradient, Feature, Hints, Point, Shock

# Saved tables depend on these. Level n lies (n / (LEVELS - 1))^2 of the horizon before T, as a kink smooths out.
LEVELS, KNOTS = 49, 128


class Table(NamedTuple):
    """h_i(t, x_i) at even knots along each coordinate."""

    lower: Tensor  # (d,): the first knot
    spacing: Tensor  # (d,)
    heights: Tensor  # (LEVELS, d, KNOTS)
    moves: Tensor  # (3, LEVELS, d, KNOTS): of Z_i = s_i h_i', its drift, s_i Z_i' and s_i (s_i Z_i')'; s_i = |sigma_i|


class Sums(Feature):
    """Quadratic B-splines in x, which go on straight beyond their ends, and are linear between levels of time."""

    starts_in_output = True
    lower: Tensor
    spacing: Tensor
    heights: Tensor
    moves: Tensor

    def __init__(self, count: int, dim: int) -> None:
        super().__init__(count, dim)
        heights = torch.zeros(LEVELS, dim, KNOTS)
        empty = Table(torch.zeros(dim), torch.ones(dim), heights, torch.zeros(3, *heights.shape))
        for name, tensor in empty._asdict().items():
            self.register_buffer(name, tensor)

    def fill(self, table: Table) -> None:
        for name, tensor in table._asdict().items():
            self.get_buffer(name).copy_(tensor)

    def _place(self, point: Point) -> tuple[Tensor, Tensor, Tensor]:
        """In levels and in knots, and the first knot of each coordinate within a level."""
        level = (1 - point.elapsed).clamp(0, 1).sqrt()[:, None, None] * (LEVELS - 1)
        knot = (point.x - self.lower).div_(self.spacing).nan_to_num_(0.0)
        return level, knot, torch.arange(self.dim, device=knot.device, dtype=torch.int32) * KNOTS

    def forward(self, point: Point) -> tuple[Tensor, AddGradient]:
        level, knot, starts = self._place(point)
        below, stride = level.floor().clamp(max=LEVELS - 2), self.dim * KNOTS
        nearest = knot.round().clamp_(1, KNOTS - 2)
        first = nearest.int().add_(below.int() * stride + starts - 1).flatten()
        flat, between = self.heights.flatten(), (level - below).to(knot.dtype)

        def read(offset: int) -> Tensor:
            return flat[offset:].index_select(0, first).view_as(knot)

        left, middle, right = (read(offset).lerp_(read(offset + stride), between) for offset in range(3))
        # Both are counted from halfway between the left knot and the middle one.
        distance = knot.sub_(nearest).add_(0.5)
        inside = distance.clamp(0, 1)
        rise = middle - left
        bent = right.sub_(middle).sub_(rise).mul_(inside)
        slope = rise + bent
        height = left.add_(rise, alpha=0.5).addcmul_(slope, distance).addcmul_(bent, inside, value=-0.5)
        slope.div_(self.spacing)

        def add_gradient(total: Tensor | None, sensitivity: Tensor) -> Tensor:
            return slope * sensitivity if total is None else total.addcmul_(slope, sensitivity)

        return height.sum(-1, keepdim=True), add_gradient

    def size(self, variation: Tensor, hints: Hints) -> Tensor:
        """The table is in the units of u, and starts as the whole of V's variation."""
        return hints.value_scale.expand_as(variation)

    def second_order(self, point: Point, shock: Shock) -> Tensor:
        """The Ito-Taylor terms of each h_i up to dt^(3/2), as Hermite polynomials of that coordinate's own noise."""
        level, knot, starts = self._place(point)
        across = knot.clamp_(0, KNOTS - 1).add_(starts).mul_(2 / (self.dim * KNOTS - 1)).sub_(1)
        down = (level * (2 / (LEVELS - 1)) - 1).to(knot.dtype).expand_as(across)
        places = torch.stack([across, down], -1).flatten(1, 2)[None]
        moves = grid_sample(self.moves.flatten(2)[None], places, padding_mode="border", align_corners=True)
        drift, second, third = moves[0].unflatten(2, knot.shape[1:])
        if shock.sigma.ndim == 2:
            loadings = normalize(shock.sigma, dim=0)
            own = shock.unit @ loadings
            excess = own.square().sub_(loadings.square().sum(0))
        else:
            own, excess = shock.unit * shock.sigma.sign(), shock.excess
        odd = drift.addcmul(third, excess - 2, value=1 / 3).mul_(own).sum(-1, keepdim=True)
        return (torch.linalg.vecdot(second, excess)[..., None] + odd * shock.dt.sqrt()) / 2

    @property
    def work(self) -> float:
        return 1.8
