"""u(t, x) from a critic: queries, refinement at new points, and what a file holds of it."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from bsde_rl.checks.machine import limited_threads
from bsde_rl.errors import InputError, require_count
from bsde_rl.files.archive import nest, unnest
from bsde_rl.function import Function, Reading
from bsde_rl.isolation import isolated
from bsde_rl.margins import QUANTILE
from bsde_rl.methods.actor_critic.correction import Question, confirmed, correction_of
from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.local import corrected_gradient
from bsde_rl.methods.actor_critic.own_critic import FunctionCritic
from bsde_rl.methods.actor_critic.policies import SHARES, training_policy
from bsde_rl.methods.actor_critic.saving import pack_critic, unpack_critic
from bsde_rl.noise import Noise
from bsde_rl.paths.dates import opening
from bsde_rl.paths.domain import distances
from bsde_rl.paths.footprint import Footprint
from bsde_rl.paths.rollout import Decision, Policy
from bsde_rl.problem.points import read_point
from bsde_rl.problem.problem import Problem, slopes
from bsde_rl.problem.region import Box
from bsde_rl.sampling.estimate import Estimate, Tolerance

_VALUE_STREAM, _GRADIENT_STREAM = 100, 101
_BUDGET_SHARE = 1 / 3  # about what a solve leaves for sampling


@dataclass(frozen=True)
class Refining:
    """What the run passes on to later refinements. The names are part of the saved format."""

    steps: int
    tolerance: float
    budget: float
    hidden_payoff: float
    seed: int
    policy_only: bool  # no uncontrolled paths were trained on
    absolute_tolerance: float = 0.0


def _through_opening(
    problem: Problem, t: Tensor, x: Tensor, after: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
) -> tuple[Tensor, Tensor]:
    """u and its gradient, from those that hold after whatever happens at once."""
    if not problem.agenda:
        return after(t, x)
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        flow, moved = opening(problem, t, x)
        with torch.no_grad():
            value, gradient = after(t, moved.detach())
        u = flow.settle(value + (gradient * (moved - moved.detach())).sum(-1))
        return u.detach(), slopes(u, x)[0]


class Surface(Function):
    def __init__(self, critic: Critic, footprint: Footprint | None, region: Box | None, refining: Refining) -> None:
        super().__init__(critic.problem, critic.scales, footprint, region)
        self.critic, self.refining = critic.bound_to(self.problem), refining
        self.can_save = not isinstance(critic, FunctionCritic)

    @cached_property
    def _precise(self) -> Critic:
        return self.critic.bound_to(self.problem.precise())

    def read(self, t: Tensor, x: Tensor) -> Reading:
        return self.critic(t, x)

    def _read_precisely(self, t: Tensor, x: Tensor, pulled_back: bool) -> tuple[Tensor, Tensor]:
        problem = self._precise.problem
        value, gradient = _through_opening(problem, t, x, self._after_events)
        return value, problem.pull_back(t, x, gradient) if pulled_back else gradient

    def _after_events(self, t: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        problem, (value, gradient, _) = self._precise.problem, self._precise.differentiate(t, x)
        if (final := (t == problem.horizon)[:, None]).any():
            payoff, slope = problem.payoff(x)
            value, gradient = torch.where(final, payoff, value), torch.where(final[..., None], slope, gradient)
        return value, gradient

    @torch.no_grad()
    def start_value(self) -> float:
        if not self.problem.agenda:
            return self.critic.start_value()
        x = self._precise.problem.origin[None, None]
        return self._read_precisely(x.new_zeros(1), x, False)[0].item()

    def _stops(self, t: Tensor, x: Tensor) -> Tensor:
        problem = self._precise.problem
        if problem.agenda.american:  # between its dates, V does not tell which is better
            dates = t.new_tensor([0.0, *problem.agenda.chances])
            earlier = dates[torch.bucketize(t.contiguous(), dates, right=True) - 1]
            t = torch.where(t == earlier, t, problem.just_after(earlier))
        flow, moved = opening(problem, t, x)
        return flow.offer >= flow.continuing(self._after_events(t, moved)[0])

    def trained_under(self) -> Policy[Decision]:
        return training_policy(self.critic, SHARES * self.refining.policy_only)

    def _start(self, t: float, x: Tensor, stream: int, seed: int | None) -> tuple[Tensor, Noise]:
        """The noise is keyed by the point too, so that errors at different points are independent."""
        seed = self.refining.seed if seed is None else seed
        require_count("seed", seed, least=0, most=2**63)
        self.require_unchanged()
        for item in self.problem.agenda.mirrors:
            if distances(self._precise.problem, item, x.new_full((1,), t), x[None]).min() < 0:
                raise InputError(f"x lies outside the domain of {item.label}, where u is not defined.")
        place = int.from_bytes(hashlib.sha256(repr((t, x.tolist())).encode()).digest()[:8])
        return x, Noise(self.problem.device, int(seed), stream, place)

    @isolated()
    def refine(self, x: Any, t: float | None, tolerance: float | None, seed: int | None = None) -> Estimate:
        (time, x), refining = read_point(self.problem, t, x), self.refining
        wanted = (
            Tolerance(refining.tolerance, refining.absolute_tolerance) if tolerance is None else Tolerance(tolerance)
        )
        if time >= self.problem.horizon:
            return Estimate(float(self.evaluate(t, x[None]).u), 0.0, message="This is g itself.")
        with limited_threads(self.problem):
            point, noise = self._start(time, x, _VALUE_STREAM, seed)
            question, budget = (
                Question(time, point, refining.steps, wanted, refining.hidden_payoff),
                _BUDGET_SHARE * refining.budget,
            )
            correction = correction_of(self.critic, question, noise).first_look(budget)
            while correction.improve(0.0, budget):
                pass
        return correction.estimate()

    @isolated()
    def refine_gradient(self, x: Any, t: float | None, paths: int, seed: int | None = None) -> tuple[Tensor, Tensor]:
        time, x = read_point(self.problem, t, x)
        require_count("paths", paths)
        if time >= self.problem.horizon:
            raise InputError(f"At t = {t:g} there is nothing to refine: solution.gradient gives that of g itself.")
        with limited_threads(self.problem):
            point, noise = self._start(time, x, _GRADIENT_STREAM, seed)
            critic = confirmed(self.critic, time, point.to(self.problem.dtype), self.refining.steps)
            errors = []

            def after(t: Tensor, moved: Tensor) -> tuple[Tensor, Tensor]:
                start = moved[0, 0].to(critic.problem.dtype)
                gradient, error = corrected_gradient(critic, time, start, self.refining.steps, paths, noise)
                errors.append(error)
                return self._after_events(t, moved.double())[0], gradient[None, None]

            gradient = _through_opening(self._precise.problem, x.new_full((1,), time), point[None, None], after)[1]
        return gradient[0, 0].cpu(), QUANTILE * errors[0].cpu()

    def pack(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        if not self.can_save or self.footprint is None:
            raise InputError("This solution cannot be saved: its function is yours, and saved files hold no code.")
        content, tensors = pack_critic(self.critic, self.fingerprint)
        tensors |= nest("coverage", vars(self.footprint))
        if self.region is not None:
            tensors |= nest("region", vars(self.region))
        return {"critic": content, "surface": asdict(self.refining)}, tensors


def unpack_surface(problem: Problem, content: dict[str, Any], tensors: dict[str, Tensor], network: Any) -> Surface:
    critic, region = unpack_critic(problem, content["critic"], tensors, network), unnest("region", tensors)
    footprint = Footprint(**{name: item.to(problem.device) for name, item in unnest("coverage", tensors).items()})
    return Surface(critic, footprint, Box(**region) if region else None, Refining(**content["surface"]))
