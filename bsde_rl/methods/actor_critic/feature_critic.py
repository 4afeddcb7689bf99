"""The default critic: the network of features, with its control variates."""

from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor

from bsde_rl.function import Reading
from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.foresight import Foresight
from bsde_rl.methods.actor_critic.network import Network, Shape
from bsde_rl.methods.actor_critic.time_basis import TimeBasis
from bsde_rl.methods.actor_critic.variates import Variates
from bsde_rl.noise import Noise
from bsde_rl.problem.cost import Cost
from bsde_rl.problem.fingerprint import Scales
from bsde_rl.problem.problem import Problem

MOST_DENSE = 256  # beyond this a d x d form would cost more than everything else
_FORMS = 3
_STEP_WORK, _NUMBER_WORK = 5.5e-4, 6.5e-9  # of a step, and of each coordinate or hidden unit of a point in it
_STRAYED = 6.0  # standard deviations of a feature, where the trunk's bounded inputs no longer tell points apart
_SQUEEZED = 0.4  # of the spread that the network was scaled for


def dense_features(dim: int, dense: bool) -> dict[str, int]:
    return {"forms": _FORMS} if dense and 1 < dim <= MOST_DENSE else {}


class FeatureCritic(Critic):
    smooth = True

    def __init__(self, problem: Problem, shape: Shape, time_basis: TimeBasis, noise: Noise) -> None:
        super().__init__()
        self.problem, self.shape, self.heavy_tails = problem, shape, shape.heavy_tails
        self.network, self.variates = Network(shape, time_basis, noise), Variates(shape, noise)
        for kind in self.network.kinds:
            if isinstance(kind, Foresight):
                kind.attach(problem, time_basis.horizon)
        self.to(problem.dtype)
        per_coordinate = 1 + sum(kind.work for kind in self.network.kinds)
        self.own_cost = Cost(_STEP_WORK, _NUMBER_WORK * (problem.size * per_coordinate + 2 * shape.width))

    @property
    def scales(self) -> Scales:
        network = self.network
        return Scales(network.centre[0], network.spread, network.baseline[0], network.value_scale)

    @property
    def time_basis(self) -> TimeBasis:
        return self.network.time_basis

    @property
    def size(self) -> tuple[int, bool] | None:
        return self.shape.width, "forms" in self.shape.features

    def stretch_time(self) -> None:
        self.network.time_basis = self.time_basis.stretched(self.problem.horizon)

    def differentiate(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Any]:
        output = self.network(t, x, *self.problem.payoff(x))
        return output.value, output.gradient, output

    def martingale(self, reading: Reading, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        diagonal, structure = None, self.problem.structure
        if structure.diagonal and not structure.additive:
            diagonal = self.problem.diffuse(t, x, x.new_ones(()).expand_as(x))
        return self.variates(self.network, reading.inner, reading.z, t, dt, dw, diagonal)

    def describe(self) -> dict[str, Any]:
        return {"kind": "features", "shape": asdict(self.shape)}

    @torch.no_grad()
    def grown(self, width: int, dense: bool, noise: Noise) -> "FeatureCritic":
        """Perhaps wider and with quadratic forms. New units begin with no say in the output."""
        shape = replace(self.shape, width=width, features=self.shape.features | dense_features(self.shape.dim, dense))
        larger, known = FeatureCritic(self.problem, shape, self.time_basis, noise), self.state_dict()
        larger.network.second[: self.shape.width] = 0
        for name, tensor in larger.state_dict().items():
            if name in known:
                tensor[tuple(map(slice, known[name].shape))] = known[name]
        return larger

    def strays(self, t: Tensor, x: Tensor) -> bool:
        network, point = self.network, self.network.point(t, x, self.problem.payoff(x)[0])
        features = network.standardise(point, network.raw_features(point)[0]).split(network.counts, -1)
        places = torch.stack([own[..., 0] for kind, own in zip(network.kinds, features, strict=True) if kind.locates])
        return bool(places.mean(-1).abs().max() > _STRAYED or point.scaled[t == t.max()].std((0, 1)).max() < _SQUEEZED)
