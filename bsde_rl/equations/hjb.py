"""The Hamilton-Jacobi-Bellman benchmark of E, Han and Jentzen (2017, arXiv 1706.04702)."""

import math

import torch
from torch import Tensor

from bsde_rl.equations import parameters
from bsde_rl.equations.benchmark import Benchmark, squared_length


class HJB(parameters.HJB, Benchmark):
    def diffuse(self, t: Tensor, x: Tensor, dw: Tensor) -> Tensor:
        return math.sqrt(2) * dw

    def driver(self, t: Tensor, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return -self.lam / 2 * squared_length(z)

    def terminal(self, x: Tensor) -> Tensor:
        return ((1 + squared_length(x)) / 2).log()

    def exact(self, t: Tensor, x: Tensor) -> Tensor:
        """-ln E exp(-lam g) / lam, by the Cole-Hopf transform.

        (1 + r)^-lam is the mean of exp(-v r) over v ~ Gamma(lam), and that has a closed-form mean over the
        paths. One integral over ln v remains; its left tail, long for small lam, is compressed exponentially.
        """
        lam, radius = self.lam, squared_length(x)[:, None]
        knee = -math.log(1 + 2 * self.dim * self.horizon + radius.max().item()) - 6
        spacing = min(0.2, 0.4 / math.sqrt(lam))
        ends = knee - math.log(1 + 50 / lam) - 1, math.log(lam + 10 * math.sqrt(lam) + 50)
        node = torch.arange(*ends, spacing, dtype=x.dtype, device=x.device)
        squeeze = (knee - node).exp()
        log_v = node - squeeze
        v = log_v.exp()
        widening = 1 + 4 * (self.horizon - t)[:, None] * v
        log_terms = lam * log_v - v + squeeze.log1p() - self.dim / 2 * widening.log() - v * radius / widening
        return -(log_terms.logsumexp(1) + math.log(spacing) - math.lgamma(lam)) / lam - math.log(2)
