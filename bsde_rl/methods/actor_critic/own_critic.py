"""Critics that users bring: a fixed function to certify, or a module to train."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from bsde_rl.checks.tried import Tried, probe_rows
from bsde_rl.errors import InputError
from bsde_rl.function import Reading
from bsde_rl.methods.actor_critic.critic import WALK, WALK_A_NUMBER, Critic
from bsde_rl.methods.actor_critic.pilot import Pilot
from bsde_rl.methods.actor_critic.time_basis import TimeBasis
from bsde_rl.methods.actor_critic.variates import HermiteVariates
from bsde_rl.noise import Noise
from bsde_rl.problem.cost import WITH_GRADIENT, Cost, count_cost
from bsde_rl.problem.fingerprint import Scales
from bsde_rl.problem.problem import Problem, blame, slopes

_HIDDEN = 16  # units that weigh the control variates


class _OwnCritic(Critic):
    smooth = False
    label: str
    centre: Tensor
    spread: Tensor
    level: Tensor
    value_scale: Tensor

    def __init__(self, problem: Problem, scales: Scales, heavy_tails: bool) -> None:
        super().__init__()
        self.problem, self.heavy_tails = problem, heavy_tails
        for name, scale in zip(("centre", "spread", "level", "value_scale"), scales, strict=True):
            self.register_buffer(name, scale.to(problem.dtype, copy=True))

    @property
    def scales(self) -> Scales:
        return Scales(self.centre, self.spread, self.level, self.value_scale)

    def _function(self) -> Callable[[Tensor, Tensor], Tensor]:
        raise NotImplementedError

    def _call(self, t: Tensor, x: Tensor) -> Any:
        try:
            with self.problem.constants:
                return self._function()(self.problem.equation.own_time(t * (not self.problem.stationary)), x)
        except Exception as error:
            raise blame(self.label, error) from error

    def differentiate(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Any]:
        training = torch.is_grad_enabled()
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            value = self._call(*self.problem.flatten(x, self.problem.just_after(t), x)).to(x.dtype).reshape(x.shape[:2])
            gradient = slopes(value, x, differentiable=training)[0]
        return value if training else value.detach(), gradient, None

    def count(self) -> None:
        problem = self.problem
        own = count_cost(lambda rows: self._call(problem.x0.new_zeros(rows), problem.x0.repeat(rows, 1)))
        self.own_cost = WALK.plus(Cost(0.0, WALK_A_NUMBER), problem.size).times(2).plus(own, WITH_GRADIENT)

    def probe(self, pilot: Pilot, noise: Noise) -> None:
        """The checks that an equation's functions get, on points of the pilot's paths."""
        precise = self.bound_to(self.problem.precise())
        t, x = precise.problem.flatten(pilot.x, pilot.t, pilot.x)
        t, x = t[t < self.problem.horizon], x[t < self.problem.horizon]
        chosen = torch.linspace(0, len(t) - 1, probe_rows(self.problem), device=t.device, dtype=t.dtype).long()
        t, x, tried = t[chosen], x[chosen], Tried(self.label, precise._call, (), noise)
        tried.check(t, x)
        tried.check_slope("x", lambda moved: tried(t, moved), x)


class _Shared:
    """Keeps a user's function out of reach of `to` and of deep copies, which would change it or duplicate it."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.function = function

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Shared":
        return self


class FunctionCritic(_OwnCritic):
    label = "u"

    def __init__(self, problem: Problem, pilot: Pilot, u: Callable[[Tensor, Tensor], Tensor], noise: Noise) -> None:
        super().__init__(problem, pilot.scales, pilot.heavy_tails)
        self._u = _Shared(u)
        self.probe(pilot, noise)
        self.count()

    def _function(self) -> Callable[[Tensor, Tensor], Tensor]:
        return self._u.function


class ModuleCritic(_OwnCritic):
    """V is the user's module, which sees t and x as they are, plus a level that depends on time alone.

    The level spares the module a long walk to the size of u.
    """

    def __init__(
        self, problem: Problem, scales: Scales, heavy_tails: bool, network: Any, time_basis: TimeBasis, noise: Noise
    ) -> None:
        super().__init__(problem, scales, heavy_tails)
        self._time_basis = time_basis
        self.label = getattr(network, "__name__", "network")
        self.module = self._build(network, noise).to(problem.device).eval()  # no dropout, and no mixing of rows
        self.levels = nn.Parameter(noise.normal(1, self.time_basis.terms).zero_())
        self.hidden = nn.Parameter(noise.normal(_HIDDEN, self.time_basis.terms + 2))
        self.variates = HermiteVariates(problem.noise_dim, _HIDDEN, noise)
        self.to(problem.dtype)

    @property
    def time_basis(self) -> TimeBasis:
        return self._time_basis

    def stretch_time(self) -> None:
        self._time_basis = self._time_basis.stretched(self.problem.horizon)

    def _build(self, network: Any, noise: Noise) -> nn.Module:
        if isinstance(network, nn.Module) or not callable(network):
            raise InputError("model.network must be a class, or a function, that takes d and makes a torch module.")
        with torch.random.fork_rng(devices=[]):  # a module draws its first weights from torch's own generator
            torch.default_generator.manual_seed(noise.generator.initial_seed())
            try:
                module = network(self.problem.dim)
            except Exception as error:
                raise blame(f"{self.label}({self.problem.dim})", error) from error
        if not isinstance(module, nn.Module):
            raise InputError(f"{self.label}({self.problem.dim}) must be a torch.nn.Module, not {module!r}.")
        return module

    def _function(self) -> Callable[[Tensor, Tensor], Tensor]:
        return self.module

    def differentiate(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor, Any]:
        value, gradient, _ = super().differentiate(t, x)
        basis = self.time_basis(t).to(x.dtype)
        return value + self.value_scale * (basis @ self.levels.T), gradient, basis

    def martingale(self, reading: Reading, t: Tensor, x: Tensor, dt: Tensor, dw: Tensor) -> Tensor:
        horizon, basis = self.time_basis.horizon, reading.inner
        state = torch.stack([reading.value - self.level, reading.z.norm(dim=-1) * horizon**0.5], -1).detach()
        inputs = torch.cat([basis[:, None].expand(-1, x.shape[1], -1), (state / self.value_scale).asinh()], -1)
        hidden = nn.functional.silu(inputs @ self.hidden.T)
        first_order, higher, *_ = self.variates.terms(hidden, reading.z, t, dt, dw, self.time_basis, self.value_scale)
        return first_order + higher

    def describe(self) -> dict[str, Any]:
        return {"kind": "module", "name": self.label, "heavy_tails": self.heavy_tails}
