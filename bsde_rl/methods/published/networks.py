"""The two published models. Each maps paths to a starting value and to Z at every step, in one pass."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, relu

from bsde_rl.methods.published import EXTRA_WIDTH
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import Grid
from bsde_rl.paths.rollout import Paths
from bsde_rl.problem.problem import Problem

_MOMENTUM, _EPSILON = 0.01, 1e-6  # of batch norm, as published, like every range below
_ROUNDING = 1e-6  # a grid time given in float32 still starts its step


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

    def forward(self, batch: Tensor, first: int = 0) -> Tensor:
        """The batch is for as many copies as it holds, from the first."""
        flat = batch.reshape(1, -1, batch.shape[-1])
        own = slice(first * batch.shape[1], (first + len(batch)) * batch.shape[1])
        gain, shift = (None if weight is None else weight[own] for weight in (self.gain, self.shift))
        training = self.training and not self.frozen
        normed = batch_norm(flat, self.mean[own], self.variance[own], gain, shift, training, _MOMENTUM, _EPSILON)
        return normed.view_as(batch)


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

    def forward(self, batch: Tensor, first: int = 0) -> Tensor:
        for layer, (weight, norm) in enumerate(zip(self.weights, self.norms, strict=True)):
            own = weight if len(batch) == len(weight) else weight[first : first + len(batch)]
            batch = norm(own @ (relu(batch) if layer else batch), first)
        return batch


class StepwiseNetworks(nn.Module):
    """DBSDE: Y0 and Z0 are parameters, and each later step has its own network."""

    def __init__(self, problem: Problem, grid: Grid, start_range: list[float], noise: Noise) -> None:
        super().__init__()
        dim, copies = problem.dim, grid.steps - 1
        self.changes = grid.times[1:-1, 0] * (1 - _ROUNDING)
        self.y0 = nn.Parameter(_uniform(noise, start_range[0], start_range[1]))
        self.z0 = nn.Parameter(_uniform(noise, -0.1, 0.1, problem.noise_dim))
        # The next layer absorbs this norm's gain and cancels its shift, and equation (4) counts neither.
        self.input_norm = _BatchNorm(copies * dim, noise, affine=False)
        self.stack = _Stack(copies, dim, dim + EXTRA_WIDTH, problem.noise_dim, noise)
        self.stack.weights[0].data *= _uniform(noise, 0.1, 0.5, copies, 1, dim)

    def start(self) -> Tensor:
        return self.y0

    def forward(self, paths: Paths) -> Tensor:
        first, x = self.z0.expand_as(paths.dw[:1, 0]), paths.x[1:-1, 0]
        if not len(x):
            return first
        return torch.cat([first, self.stack(self.input_norm(x.mT.contiguous())).mT / x.shape[-1]])

    def actor(self, t: Tensor, x: Tensor) -> Tensor:
        """Z on a flat batch, from the network of the step that holds each t."""
        z, steps = self.z0.repeat(len(x), 1), torch.bucketize(t.double().contiguous(), self.changes)
        for step in steps[steps > 0].unique().tolist():
            rows = steps == step
            z[rows] = self.stack(self.input_norm(x[rows].T[None], step - 1), step - 1)[0].T / x.shape[-1]
        return z


class SharedNetworks(nn.Module):
    """The paper's model: one actor for all steps, and a critic for u(0, x)."""

    x0: Tensor

    def __init__(self, problem: Problem, time_input: bool, noise: Noise) -> None:
        super().__init__()
        dim, width = problem.dim, problem.dim + EXTRA_WIDTH
        self.register_buffer("x0", problem.x0.clone())
        self.time_input = time_input
        self.stack = _Stack(1, dim + time_input, width, problem.noise_dim, noise)
        # The critic sees x0 alone, where batch statistics would erase its input, so its norms keep theirs fixed.
        self.critic = _Stack(1, dim, width, 1, noise, frozen=True)

    def start(self) -> Tensor:
        value: Tensor = self.critic(self.x0[None, :, None])
        return value.reshape(())

    def forward(self, paths: Paths) -> Tensor:
        # One pass over all steps: the norms' statistics then describe the one policy that is trained and reported.
        x = paths.x[:-1, 0]
        t = paths.grid.times[:-1].expand(x.shape[:2])
        return self.actor(t.flatten(), x.flatten(0, 1)).unflatten(0, x.shape[:2])

    def actor(self, t: Tensor, x: Tensor) -> Tensor:
        inputs = torch.cat([x, t[:, None].to(x)], -1) if self.time_input else x
        return self.stack(inputs.T[None])[0].T.contiguous() / x.shape[-1]


Networks = SharedNetworks | StepwiseNetworks
