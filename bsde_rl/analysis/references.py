"""The answers that an equation supplies, for reports, and whether they are answers to that equation."""

from collections.abc import Callable

import torch
from torch import Tensor

from bsde_rl.checks.prepare import bind
from bsde_rl.checks.short_steps import CHANCE, persists, sign_vectors
from bsde_rl.history import finite
from bsde_rl.isolation import isolated
from bsde_rl.noise import Noise
from bsde_rl.paths.rollout import paths_from_x0
from bsde_rl.problem.constants import MatchConstants
from bsde_rl.problem.equation import Equation
from bsde_rl.problem.problem import Problem, slopes
from bsde_rl.settings import UNIFORM

_STEPS, _PATHS = 8, 3
_SHORT = (1e-4, 1e-5)  # of the horizon: short enough for differences, and long beside float64's rounding
_MISMATCH = 1e-3  # of the largest term: above the error of an answer that comes from quadrature
_ROUNDING = 1e-8  # of u
_STRAY_SHARE = 0.2  # of the points may disagree, since paths can step outside a formula's domain

Exact = Callable[[Tensor, Tensor], Tensor]


@isolated()
def references(equation: Equation) -> tuple[float | None, float | None]:
    """The right value of u(0, x0) and the published one, computed in float64 on the CPU. None where unknown."""
    with MatchConstants(torch.float64, torch.device("cpu")):
        right, published = equation.reference(), equation.published_reference()
    return None if right is None else finite(float(right)), None if published is None else finite(float(published))


def exact_solution(problem: Problem) -> Exact | None:
    """On grouped points, in the solver's time."""

    def flat(t: Tensor, x: Tensor) -> Tensor | None:
        return problem.run("exact", problem.equation.exact, problem.equation.own_time(t), x)

    if flat(problem.x0.new_zeros(1), problem.x0[None]) is None:
        return None
    return lambda t, x: flat(*problem.flatten(x, t, x)).to(x).reshape(x.shape[:2])  # type: ignore[union-attr]


def _left_over(problem: Problem, exact: Exact, t: Tensor, x: Tensor, signs: Tensor) -> tuple[Tensor, Tensor]:
    """What `exact` leaves of the equation at one point of each group, and whether that is a fault."""
    with torch.enable_grad():
        u = exact(t, x.requires_grad_())
        gradient = slopes(u, x)[0]
    x, u = x.detach(), u.detach()
    driver = problem.driver(t, x, u, problem.pull_back(t, x, gradient))
    transport = (problem.drift(t, x) * gradient).sum(-1)
    shock = problem.diffuse(t, x.repeat(1, len(signs), 1), signs.expand(len(t), -1, -1))
    sums = []
    for dt in (share * problem.horizon for share in _SHORT):
        change = (exact(t + dt, x) - exact(t - dt, x)) / (2 * dt)
        diffusion = (exact(t, x + dt**0.5 * shock) + exact(t, x - dt**0.5 * shock) - 2 * u) / (2 * dt)
        terms = torch.cat([change, transport, diffusion.mean(1, keepdim=True), driver], 1)
        sums.append(terms.sum(1))
    allowed = _MISMATCH * terms.abs().amax(1) + _ROUNDING * u[:, 0].abs() / problem.horizon
    if len(signs) < problem.noise_dim:
        allowed += CHANCE * diffusion.std(1) / len(signs) ** 0.5
    return sums[1], persists(sums[0], sums[1], allowed)


@isolated()
def check_exact(equation: Equation) -> str | None:
    """None if `exact` satisfies the equation as written, else a sentence on how not. Events are not checked."""
    problem = bind(equation, UNIFORM, "cpu")
    if problem.agenda or problem.stationary or (exact := exact_solution(problem)) is None:
        return None
    noise = Noise(problem.device, 0)
    paths, signs = paths_from_x0(problem, _STEPS, _PATHS, noise), sign_vectors(problem, noise)
    t, end = paths.grid.times[1:-1, 0] - 0.01 * problem.horizon, paths.x[-1]  # off the round times of any jump
    checks = [_left_over(problem, exact, t, x[:, None].clone(), signs) for x in paths.x[1:-1, 0].unbind(1)]
    left, wrong = (torch.cat(column) for column in zip(*checks, strict=True))
    fault = f"{problem.name}.exact does not satisfy the equation as written:"
    advice = "Either it or the equation has a slip, so errors measured against it mean little."
    if wrong.double().mean() > _STRAY_SHARE:
        worst = left[wrong].abs().max()
        return f"{fault} it leaves up to {worst:.2g}. {advice}"
    payoff = problem.terminal(end)
    gap = (exact(paths.grid.times[-1] * (1 - 1e-12), end) - payoff).abs().max()
    if gap > _MISMATCH * payoff.abs().max() + _MISMATCH * exact(t, paths.x[1:-1, 0]).std():
        return f"{fault} it is up to {gap:.2g} from {problem.label('terminal')}. {advice}"
    return None
