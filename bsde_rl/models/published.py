"""The two published models. Each maps paths to a starting value and to Z at every step, in one pass."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, relu

from bsde_rl.core.noise import Noise
from bsde_rl.core.paths import Paths
from bsde_rl.core.problem import Problem

_EXTRA_WIDTH = 10


def _uniform(noise: Noise, low: float, high: float, *shape: int) -> Tensor:
    return low + (high - low) * noise.uniform(*shape, dtype=torch.float32)


class _BatchNorm(nn.Module):
    """Batch norm of (copies, channels, batch), with separate statistics for each copy."""

    mean: Tensor
    variance: Tensor

    def __init__(self, channels: int, noise: Noise, affine: bool = True, frozen: bool = False) -> None:
        super().__init__()
        self.frozen = frozen
        self.gain = nn.Parameter(_uniform(noise, 0.1, 0.5, channels)) if affine else None
        self.shift = nn.Parameter(0.1 * noise.normal(channels)) if affine else None
        self.register_buffer("mean", torch.zeros(channels, device=noise.device, dtype=torch.float32))
        self.register_buffer("variance", torch.ones_like(self.mean))

    def forward(self, batch: Tensor) -> Tensor:
        training = self.training and not self.frozen
        flat = batch.reshape(1, -1, batch.shape[-1])
        return batch_norm(flat, self.mean, self.variance, self.gain, self.shift, training, 0.01, 1e-6).view_as(batch)


class _Stack(nn.Module):
    """Independent copies of (linear, batch norm, ReLU) twice, linear, batch norm, as batched matrix products."""

    def __init__(self, copies: int, inputs: int, width: int, outputs: int, noise: Noise, frozen: bool = False) -> None:
        super().__init__()
        sizes = [inputs, width, width, outputs]
        self.weights = nn.ParameterList(
            _uniform(noise, -1, 1, copies, after, before) * (6 / (before + after)) ** 0.5  # Xavier-uniform
            for before, after in pairwise(sizes)
        )
        self.norms = nn.ModuleList(_BatchNorm(copies * size, noise, frozen=frozen) for size in sizes[1:])

    def forward(self, batch: Tensor) -> Tensor:
        for layer, (weight, norm) in enumerate(zip(self.weights, self.norms, strict=True)):
            batch = norm(weight @ (relu(batch) if layer else batch))
        return batch


class StepwiseNetworks(nn.Module):
    """DBSDE: Y0 and Z0 are parameters, and each later step has its own network."""

    def __init__(self, problem: Problem, steps: int, start_range: list[float], noise: Noise) -> None:
        super().__init__()
        dim, copies = problem.dim, steps - 1
        self.y0 = nn.Parameter(_uniform(noise, start_range[0], start_range[1]))
        self.z0 = nn.Parameter(_uniform(noise, -0.1, 0.1, problem.noise_dim))
        # The next layer absorbs this norm's gain and cancels its shift, and equation (4) counts neither.
        self.input_norm = _BatchNorm(copies * dim, noise, affine=False)
        self.stack = _Stack(copies, dim, dim + _EXTRA_WIDTH, problem.noise_dim, noise)
        self.stack.weights[0].data *= _uniform(noise, 0.1, 0.5, copies, 1, dim)

    def start(self) -> Tensor:
        return self.y0

    def forward(self, paths: Paths) -> Tensor:
        first, x = self.z0.expand_as(paths.dw[:1, 0]), paths.x[1:-1, 0]
        if not len(x):
            return first
        return torch.cat([first, self.stack(self.input_norm(x.mT.contiguous())).mT / x.shape[-1]])


class SharedNetworks(nn.Module):
    """The paper's model: one actor for all steps, and a critic for u(0, x)."""

    def __init__(self, problem: Problem, time_input: bool, noise: Noise) -> None:
        super().__init__()
        dim, width = problem.dim, problem.dim + _EXTRA_WIDTH
        self.x0, self.time_input = problem.x0, time_input
        self.actor = _Stack(1, dim + time_input, width, problem.noise_dim, noise)
        # The critic sees x0 alone, where batch statistics would erase its input, so its norms keep theirs fixed.
        self.critic = _Stack(1, dim, width, 1, noise, frozen=True)

    def start(self) -> Tensor:
        value: Tensor = self.critic(self.x0[None, :, None])
        return value.reshape(())

    def forward(self, paths: Paths) -> Tensor:
        x = paths.x[:-1, 0]
        inputs = torch.cat([x, paths.times[:-1, :, None].to(x).expand(-1, x.shape[1], 1)], -1) if self.time_input else x
        # One pass over all steps: the norms' statistics then describe the one policy that is trained and reported.
        z: Tensor = self.actor(inputs.flatten(0, 1).T[None])[0].T.contiguous()
        return z.unflatten(0, x.shape[:2]) / x.shape[-1]
