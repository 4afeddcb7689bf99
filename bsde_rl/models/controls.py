"""Control variates: terms of mean zero that imitate how the critic moves within one step.

Z . dw is the first-order one. The others are Hermite polynomials of dw, so their mean is zero whatever their
weights are: bad weights cost variance, never bias. The one of degree one absorbs the difference, of order dt, between
Z at the start of a step and its mean over the step, which would otherwise bias the actor.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from bsde_rl.core.noise import Noise
from bsde_rl.models.network import Network, Reading, Shape

_AXES = 6
_TERMS = 8 + _AXES


class Controls(nn.Module):
    sigma: Tensor  # a typical sigma, in the network's scaled coordinates

    def __init__(self, shape: Shape, noise: Noise) -> None:
        super().__init__()
        self.register_buffer("sigma", torch.zeros(shape.sigma_shape, device=noise.device, dtype=torch.float32))
        self.axes = nn.Parameter(noise.normal(_AXES, shape.noise_dim) / shape.noise_dim**0.25)
        self.gates = nn.Parameter(self.axes.new_zeros(_TERMS, shape.width))
        self.gate_bias = nn.Parameter(self.axes.new_zeros(_TERMS))

    def _quadratic_moves(self, network: Network, unit: Tensor, excess: Tensor, diagonal: Tensor | None) -> Tensor:
        """The second-order move of each quadratic feature, exact when sigma is constant or diagonal."""
        squares, forms = network.quadratic_weights()
        sigma = self.sigma if diagonal is None else diagonal / network.spread
        if sigma.ndim == 2:
            moves = [linear((unit @ sigma).square() - sigma.square().sum(0), squares)]
            forms = [sigma @ form @ sigma.T for form in forms]
            means = [form.trace() for form in forms]
        else:
            variance = sigma.square()
            moves = [linear(excess, squares * variance) if diagonal is None else linear(excess * variance, squares)]
            unit, means = unit * sigma if forms else unit, [variance @ form.diagonal() for form in forms]
        moves += [(((unit @ form) * unit).sum(-1) - mean)[..., None] for form, mean in zip(forms, means, strict=True)]
        return torch.cat(moves, -1)

    def forward(
        self, network: Network, reading: Reading, z: Tensor, t: Tensor, dt: Tensor, dw: Tensor, diagonal: Tensor | None
    ) -> Tensor:
        """`diagonal` is sigma at each point, where it is diagonal and depends on x."""
        horizon, noise_dim = network.shape.horizon, network.shape.noise_dim
        # Near a kink the Hessian grows like the inverse square root of the time left.
        size = (dt / (horizon * (horizon - t)).sqrt()).to(dw.dtype)[:, None]
        ratio = (dt / (horizon - t)).sqrt().to(dw.dtype)[:, None]
        dt = dt.to(dw.dtype)[:, None]
        first_order = (z * dw).sum(-1)

        with torch.no_grad():
            unit = dw * dt.rsqrt()[..., None]
            excess = unit.square().sub_(1)
            length = torch.linalg.vector_norm(z, dim=-1)
            # Where Z vanishes it has no direction, and the terms along it must vanish too.
            usable = length > 1e-6 * network.value_scale / horizon**0.5
            along = torch.where(usable, first_order / (length * dt.sqrt()), 1.0)
            second = along.square() - 1
            third = along * (second - 2) * ratio * usable
            reach = horizon**0.5 / network.value_scale
            terms = [excess.sum(-1) / noise_dim**0.5, (z * excess).sum(-1) * reach, second, second * length * reach]
            fixed = torch.stack([*terms, third, third * length * reach, first_order / network.value_scale], -1)
        learned = (linear(unit, normalize(self.axes, dim=1)).square() - 1) / 2
        # Bounded inputs: far out in the tails, a growing weight on a growing term would swamp everything.
        gates = linear((reading.hidden / 3).tanh(), 3 * self.gates, self.gate_bias)
        higher = (torch.cat([fixed, learned], -1) * gates[..., 1:]).sum(-1) * (0.7 * size * network.value_scale)
        if self.sigma.numel():
            with torch.no_grad():
                quadratic = (self._quadratic_moves(network, unit, excess, diagonal) * reading.curvature).sum(-1) * dt
            higher = torch.addcmul(higher, quadratic, 1 + gates[..., 0])
        return first_order + higher
