"""A published model's learned Z, for queries and closed loops."""

import copy
from functools import cached_property

from torch import Tensor

from bsde_rl.function import Function, Reading
from bsde_rl.methods.published.networks import Networks
from bsde_rl.paths.footprint import Footprint
from bsde_rl.problem.fingerprint import Scales
from bsde_rl.problem.problem import Problem


def _read(networks: Networks, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    z = networks.actor(t[:, None].expand(x.shape[:2]).flatten(), x.flatten(0, 1)).unflatten(0, x.shape[:2])
    return networks.start().detach().expand(x.shape[:2]), z


class Actor(Function):
    """These models learn no u after t = 0, so Y0 stands in wherever the driver wants a y."""

    knows_u = False

    def __init__(self, problem: Problem, networks: Networks, scales: Scales, footprint: Footprint) -> None:
        super().__init__(problem, scales, footprint, None)
        self.networks = networks.eval().requires_grad_(False)

    @cached_property
    def _precise(self) -> Networks:
        return copy.deepcopy(self.networks).double()

    def read(self, t: Tensor, x: Tensor) -> Reading:
        value, z = _read(self.networks, t, x)
        return Reading(value, x.new_full((), float("nan")).expand_as(x), z)

    def _read_precisely(self, t: Tensor, x: Tensor, pulled_back: bool) -> tuple[Tensor, Tensor]:
        return _read(self._precise, t, x)
