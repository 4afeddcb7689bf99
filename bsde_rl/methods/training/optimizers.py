"""One update of the weights, for each optimiser in the settings.

These use torch's functional optimisers: creating a `torch.optim.Optimizer` imports the compiler, which takes
longer than training the tuned model.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from bsde_rl.settings import Adam, Optimizer, Soap

Update = Callable[[list[Tensor], float], None]  # gradients and the learning rate

_LARGEST_ROTATION = 64  # beyond it an eigendecomposition costs more than the iterations that it saves
_REFRESH = 10  # iterations between eigendecompositions at first; later the bases move less


def _adam(weights: list[Tensor], settings: Adam) -> Update:
    means, squares = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
    counts = [weight.new_zeros((), dtype=torch.float32) for weight in weights]

    def update(gradients: list[Tensor], learning_rate: float) -> None:
        adam(
            weights,
            [gradient.contiguous() for gradient in gradients],
            means,
            squares,
            [],
            counts,
            fused=True,
            amsgrad=False,
            beta1=settings.momentum,
            beta2=settings.square_decay,
            lr=learning_rate,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )

    return update


def _sgd(weights: list[Tensor], settings: Optimizer) -> Update:
    velocities: list[Tensor | None] = [None] * len(weights)

    def update(gradients: list[Tensor], learning_rate: float) -> None:
        # Unlike Adam's, these steps grow with the gradient, whose size depends on the units of u.
        shrink = torch.stack([gradient.norm() for gradient in gradients]).norm().clamp(min=1)
        sgd(
            weights,
            [gradient / shrink for gradient in gradients],
            velocities,
            weight_decay=0.0,
            momentum=settings.momentum,
            lr=learning_rate,
            dampening=0.0,
            nesterov=False,
            maximize=False,
        )

    return update


class _RotatedAdam:
    """SOAP (Vyas et al. 2024, arXiv 2409.11321) for one matrix. A side that is too long is not rotated."""

    def __init__(self, weight: Tensor, settings: Adam) -> None:
        self.weight = weight.detach().view(len(weight) if weight.ndim else 1, -1)
        self.settings, self.count = settings, 0
        self.mean, self.square = torch.zeros_like(self.weight), torch.zeros_like(self.weight)
        sides = {side: size for side, size in enumerate(self.weight.shape) if 1 < size <= _LARGEST_ROTATION}
        self.covariances = {side: weight.new_zeros(size, size) for side, size in sides.items()}
        self.bases = {side: torch.eye(size, device=weight.device, dtype=weight.dtype) for side, size in sides.items()}

    def _refresh(self) -> None:
        for side, covariance in self.covariances.items():
            basis = torch.linalg.eigh(covariance.double()).eigenvectors.to(covariance.dtype)
            change = basis.T @ self.bases[side]
            self.mean = self.mean @ change.T if side else change @ self.mean
            self.square = self.square @ change.square().T if side else change.square() @ self.square
            self.bases[side] = basis

    def update(self, gradient: Tensor, learning_rate: float) -> None:
        momentum, decay = self.settings.momentum, self.settings.square_decay
        gradient = gradient.reshape(self.weight.shape)
        for side, covariance in self.covariances.items():
            factor = gradient.T if side else gradient
            covariance.addmm_(factor, factor.T, beta=decay)
        self.count += 1
        if self.count % (_REFRESH if self.count < 20 * _REFRESH else 4 * _REFRESH) == 4:
            self._refresh()
        for side, basis in self.bases.items():
            gradient = gradient @ basis if side else basis.T @ gradient
        self.mean.lerp_(gradient, 1 - momentum)
        self.square.lerp_(gradient.square(), 1 - decay)
        step = self.mean / self.square.sqrt().add_(1e-10)
        for side, basis in self.bases.items():
            step = step @ basis.T if side else basis @ step
        self.weight.sub_(step, alpha=learning_rate * (1 - decay**self.count) ** 0.5 / (1 - momentum**self.count))


def _soap(weights: list[Tensor], settings: Adam) -> Update:
    states = [_RotatedAdam(weight, settings) for weight in weights]

    def update(gradients: list[Tensor], learning_rate: float) -> None:
        for state, gradient in zip(states, gradients, strict=True):
            state.update(gradient, learning_rate)

    return update


def make_update(weights: list[Tensor], settings: Optimizer) -> Update:
    if isinstance(settings, Soap):
        return _soap(weights, settings)
    return _adam(weights, settings) if isinstance(settings, Adam) else _sgd(weights, settings)
