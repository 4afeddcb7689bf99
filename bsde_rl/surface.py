"""u(t, x) as the tuned model learned it: queries, refinement at new points, and where it may be trusted."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bsde_rl.core.noise import Noise
from bsde_rl.core.paths import rows_in_cache
from bsde_rl.core.region import Box
from bsde_rl.core.threads import limited_threads
from bsde_rl.errors import InputError, OutsideTrainingWarning, require_number
from bsde_rl.estimation.coverage import Coverage
from bsde_rl.estimation.estimator import QUANTILE, Estimate, Estimator
from bsde_rl.estimation.local import corrected_gradient
from bsde_rl.models.actor_critic import Agent

_REFINE_STREAM = 100


class Values(NamedTuple):
    u: Tensor
    gradient: Tensor
    covered: Tensor


@dataclass
class Surface:
    agent: Agent
    coverage: Coverage
    region: Box | None
    steps: int
    tolerance: float
    budget: float
    hidden_payoff: float
    seed: int
    policy_only: bool  # no uncontrolled paths were trained on

    @cached_property
    def precise(self) -> Agent:
        """Queries run in float64, so that neither the device nor the batching shows in their results."""
        problem = replace(self.agent.problem, dtype=torch.float64)
        agent = Agent(problem, self.agent.shape, Noise(problem.device, 0))
        agent.load_state_dict(self.agent.state_dict())
        return agent.requires_grad_(False)

    def _points(self, t: Any, x: Any) -> tuple[Tensor, Tensor]:
        """t as (1,) or (batch,) and x as (batch, d), checked."""
        problem = self.agent.problem
        t = torch.as_tensor(t, dtype=torch.float64).detach().to(problem.device).reshape(-1)
        x = (x if isinstance(x, Tensor) else torch.as_tensor(x, dtype=torch.float64)).detach()
        if x.ndim != 2 or x.shape[1] != problem.dim or len(t) not in (1, len(x)):
            raise InputError(
                f"x must have shape (batch, {problem.dim}) and t must be a number or have shape (batch,); "
                f"x has shape {tuple(x.shape)} and t has {len(t)} entries."
            )
        if not ((t >= 0) & (t <= problem.horizon * (1 + 1e-6))).all():
            raise InputError(f"t must lie between 0 and the horizon, {problem.horizon:g}.")
        if not x.isfinite().all():
            raise InputError("x holds NaN or infinity.")
        return t.clamp(max=problem.horizon), x

    def _chunks(self, t: Any, x: Any) -> Iterator[tuple[Tensor, Tensor]]:
        """Grouped float64 points: one group if they share a time, else one for each."""
        t, x = self._points(t, x)
        size = rows_in_cache(self.agent.problem) // 2
        for index, part in enumerate(x.split(size)):
            part = part.to(t.device, torch.float64)
            yield (t, part[None]) if len(t) == 1 else (t[index * size : (index + 1) * size], part[:, None])

    def _covers(self, t: Tensor, x: Tensor) -> Tensor:
        t, x = t[:, None].expand(x.shape[:2]).flatten().contiguous(), x.flatten(0, 1)
        covered = self.coverage.contains(t, x) | (t == self.agent.problem.horizon)
        return covered if self.region is None else covered | self.region.contains(x)

    @torch.no_grad()
    def evaluate(self, t: Any, x: Any, pulled_back: bool = False) -> Values:
        """u, its gradient (or Z) and whether training covered each point, with no warning."""
        agent, parts = self.precise, []
        for times, points in self._chunks(t, x):
            payoff, slope = agent.problem.payoff(points)
            reading = agent.network(times, points, payoff, slope)
            final = (times == agent.problem.horizon)[:, None]
            value, gradient = torch.where(final, payoff, reading.value), reading.gradient
            if final.any():
                gradient = torch.where(final[..., None], slope, gradient)
            if pulled_back:
                gradient = agent.problem.pull_back(times, points, gradient)
            parts.append((value.flatten(), gradient.flatten(0, 1), self._covers(times, points)))
        u, gradient, covered = (torch.cat(column) for column in zip(*parts, strict=True))
        if isinstance(x, Tensor):
            dtype = x.dtype if x.is_floating_point() else torch.float64
            return Values(u.to(x.device, dtype), gradient.to(x.device, dtype), covered.to(x.device))
        return Values(u, gradient, covered)

    def flag(self, covered: Tensor) -> None:
        if outside := int((~covered).sum()):
            warnings.warn(
                f"{outside} of {len(covered)} points lie outside what was trained, so the network extrapolates "
                "there. solution.covers(t, x) tells which; solve with a region that holds them.",
                OutsideTrainingWarning,
                stacklevel=4,
            )

    def _point(self, t: float, x: Any) -> Tensor:
        problem = self.agent.problem
        x = torch.as_tensor(x, dtype=torch.float64)
        if x.shape != (problem.dim,):
            raise InputError(f"x must be one point of shape ({problem.dim},), not {tuple(x.shape)}.")
        return self._points(t, x[None])[1][0].to(problem.device, problem.dtype)

    def refine(self, x: Any, t: float, tolerance: float | None) -> Estimate:
        point, problem = self._point(t, x), self.agent.problem
        tolerance = self.tolerance if tolerance is None else tolerance
        require_number("tolerance", tolerance, above=0, below=1)
        if t >= problem.horizon:
            return Estimate(float(self.evaluate(t, point[None].double()).u), 0.0, "ok", "This is g itself.", {})
        noise = Noise(problem.device, self.seed, _REFINE_STREAM)
        estimator = Estimator(self.agent, float(t), point, self.steps, tolerance, self.hidden_payoff, noise)
        with limited_threads(problem):
            estimator.survey()
            while estimator.improve(0.0, self.budget / 3):
                pass
        return estimator.estimate()

    def refine_gradient(self, x: Any, t: float, paths: int) -> tuple[Tensor, Tensor]:
        require_number("t", t, below=self.agent.problem.horizon)
        noise = Noise(self.agent.problem.device, self.seed, _REFINE_STREAM + 1)
        steps = self.steps + self.steps % 2
        with limited_threads(self.agent.problem):
            gradient, error = corrected_gradient(self.agent, float(t), self._point(t, x), steps, max(paths, 128), noise)
        return gradient.cpu(), QUANTILE * error.cpu()
