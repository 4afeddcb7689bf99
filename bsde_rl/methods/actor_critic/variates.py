"""Control variates: terms of mean zero that imitate how the critic moves within one step.

Z . dw is the first-order one. The others are Hermite polynomials of dw, so their mean is zero whatever their
weights are: bad weights cost variance, never bias. The one of degree one absorbs the difference, of order dt, between
Z at the start of a step and its mean over the step, which would otherwise bias the actor.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from bsde_rl.methods.actor_critic.features import Shock
from bsde_rl.methods.actor_critic.network import Network, Output, Shape
from bsde_rl.methods.actor_critic.time_basis import TimeBasis
from bsde_rl.noise import Noise

_AXES = 6
_TERMS, _SIZE_TERMS = 8 + _AXES, 2
_NO_DIRECTION = 1e-6  # of a typical Z
_GATE_BOUND = 3.0  # far out in the tails, a growing weight on a growing term would swamp everything
_GAIN = 0.7  # sets how fast the gates learn, beside the network


class HermiteVariates(nn.Module):
    """The terms that need only Z, each weighed by a gate on the critic's hidden units."""

    def __init__(self, noise_dim: int, width: int, noise: Noise, by_size: bool = False) -> None:
        """`by_size` adds terms for a Hessian that follows the size of each Z, as near a barrier or a switch."""
        super().__init__()
        self.by_size, terms = by_size, _TERMS + _SIZE_TERMS * by_size
        self.axes = nn.Parameter(noise.normal(_AXES, noise_dim) / noise_dim**0.25)
        self.gates = nn.Parameter(self.axes.new_zeros(terms, width))
        self.gate_bias = nn.Parameter(self.axes.new_zeros(terms))

    def terms(
        self, hidden: Tensor, z: Tensor, t: Tensor, dt: Tensor, dw: Tensor, time_basis: TimeBasis, value_scale: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Z . dw, the sum of the higher terms, a spare gate, dw / sqrt(dt), and the square of that less one."""
        # Near a kink the Hessian grows like the inverse square root of the time left.
        horizon, (passing, left) = time_basis.horizon, time_basis.pace(t, dt)
        size = (passing / (horizon * left).sqrt()).to(dw.dtype)[:, None]
        ratio = (passing / left).sqrt().to(dw.dtype)[:, None]
        dt = dt.to(dw.dtype)[:, None]
        first_order = (z * dw).sum(-1)

        with torch.no_grad():
            unit = dw * dt.rsqrt()[..., None]
            excess = unit.square().sub_(1)
            length = torch.linalg.vector_norm(z, dim=-1)
            # Where Z vanishes it has no direction, and the terms along it must vanish too.
            usable = length > _NO_DIRECTION * value_scale / horizon**0.5
            along = torch.where(usable, first_order / (length * dt.sqrt()), 1.0)
            second = along.square() - 1
            third = along * (second - 2) * ratio * usable
            reach = horizon**0.5 / value_scale
            terms = [
                excess.sum(-1) / dw.shape[-1] ** 0.5,
                (z * excess).sum(-1) * reach,
                second,
                second * length * reach,
            ]
            if self.by_size:
                sized = z.abs().mul_(excess)
                terms += [sized.sum(-1) * reach, (sized * z.abs()).sum(-1) * torch.where(usable, reach / length, 0.0)]
            fixed = torch.stack([*terms, third, third * length * reach, first_order / value_scale]).flatten(1)
        # Terms run along the first axis, since torch is slow to join and to add up along a short last one.
        learned = ((normalize(self.axes, dim=1) @ unit.flatten(0, 1).T).square() - 1) / 2
        bounded = (hidden * (1 / _GATE_BOUND)).tanh().flatten(0, 1)
        gates = torch.addmm(self.gate_bias[:, None], self.gates, bounded.T, alpha=_GATE_BOUND)
        higher = (torch.cat([fixed, learned]) * gates[1:]).sum(0).view_as(length) * (_GAIN * size * value_scale)
        higher = higher * (length > 0)  # where no noise acts, they would only add some
        return first_order, higher, gates[0].view_as(length), unit, excess


class Variates(HermiteVariates):
    """With the second-order moves of the network's features, where they are known."""

    sigma: Tensor  # a typical sigma, in the network's scaled coordinates

    def __init__(self, shape: Shape, noise: Noise) -> None:
        super().__init__(shape.noise_dim, shape.width, noise, "foresight" in shape.features and shape.noise_dim > 1)
        self.register_buffer("sigma", torch.zeros(shape.sigma_shape, device=noise.device, dtype=torch.float32))

    def forward(
        self, network: Network, output: Output, z: Tensor, t: Tensor, dt: Tensor, dw: Tensor, diagonal: Tensor | None
    ) -> Tensor:
        """`diagonal` is sigma at each point, where it is diagonal and depends on x."""
        time_basis, value_scale = network.time_basis, network.value_scale
        first_order, higher, gate, unit, excess = self.terms(output.hidden, z, t, dt, dw, time_basis, value_scale)
        if self.sigma.numel():
            with torch.no_grad():
                sigma = self.sigma if diagonal is None else diagonal / network.spread
                shock = Shock(unit, excess, sigma, dt.to(dw.dtype)[:, None, None])
                moves = zip(
                    (kind.second_order(output.point, shock) for kind in network.kinds),
                    output.sensitivities,
                    strict=True,
                )
                known = torch.cat([move * sensitivity for move, sensitivity in moves if move is not None], -1)
                quadratic = known.sum(-1) * dt.to(dw.dtype)[:, None]
            higher = torch.addcmul(higher, quadratic, 1 + gate)
        return first_order + higher
