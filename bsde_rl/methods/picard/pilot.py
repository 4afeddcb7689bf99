"""A first look at the equation, which fixes the coarsest grid, the driver's linear part and the float type."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bsde_rl.errors import InputError
from bsde_rl.margins import NEAR_ZERO
from bsde_rl.methods.picard.euler import Euler
from bsde_rl.methods.picard.functions import Functions
from bsde_rl.methods.picard.iterates import Iterates, LinearPart
from bsde_rl.noise import Noise
from bsde_rl.problem.problem import slopes

_ROWS = 256  # means and spreads to about 10%, which is all that a choice needs
_MOST_NUMBERS = 2**18  # fewer rows in high dimensions, to bound the memory
_LEAST_ROWS = 8
_PAIRS = 16  # of paths behind each value of (y, z) at which the driver's slopes are taken
_ROUNDS = 2  # of linearising about the latest (y, z): the second sees what the first did to them
_FINE_STEPS = (64, 1024)  # the grids that coarse ones are compared with; the second is for stiff dynamics
_CLOSE_IN_SPREAD = 0.5  # a grid further than this from the fine one adds more noise as a base than it saves work
_CLOSE_IN_SIZE = 0.03  # close enough too, where the samples hardly vary
_DEEPEST_LEVEL = 4  # that a budget of some minutes reaches
_HOPELESS_RATIO = 0.5  # beyond it, the levels left out outweigh the last one taken
_ROUNDING_SHARE = 0.05  # of the tolerance, which float32 may take
_FAR_SPREADS = (2.0, 4.0)  # times the noise, to find a payoff that ordinary paths miss
_SUPERLINEAR = 10  # how much faster than z the driver must grow before z is confined
_FAR_Z = 1e3  # times the usual size of z, to find a driver that only reacts far out


@dataclass(frozen=True)
class Lipschitz:
    """The root mean square slopes of the rest of the driver, free of units: L_y T and L_z sqrt(T)."""

    in_y: float
    in_z: float

    def ratio(self, level: int) -> float:
        """Of this level's correction to the one before: they fall like (L_y T)^n / n! and (L_z^2 T)^(n/2) / sqrt n!."""
        return self.in_y / (level + 1) + self.in_z / math.sqrt(level + 1)


@dataclass(frozen=True)
class Pilot:
    functions: Functions  # in the float type to work in
    linear: LinearPart
    lipschitz: Lipschitz
    steps: int  # of the coarsest grid
    payoff_size: float  # the root mean square of the discounted payoff, with the source
    rounding: float
    hidden_payoff: float  # how much g changes far out, if it is constant on ordinary paths


def require_finite(numbers: Tensor) -> Tensor:
    if not numbers.isfinite().all():
        raise FloatingPointError
    return numbers


def _size(numbers: Tensor) -> float:
    return numbers.double().square().mean().sqrt().item()


def _halvings(steps: int) -> tuple[int, ...]:
    return tuple(steps >> power for power in range(steps.bit_length()))


class _Survey:
    def __init__(self, functions: Functions, least_steps: int, noise: Noise) -> None:
        self.functions, self.problem, self.noise = functions, functions.problem, noise
        self.rows = max(_LEAST_ROWS, min(_ROWS, _MOST_NUMBERS // functions.width))
        self.fine_steps = max(_FINE_STEPS[0], least_steps)
        # Points spread evenly over time, and the payoffs of the paths through them.
        self.t = self.problem.horizon * noise.uniform(self.rows)
        euler = Euler(functions, (self.fine_steps,), noise)
        self.x = require_finite(euler.walk(*functions.origin(self.rows), self.t))
        ends = require_finite(euler.walk(self.t, self.x, torch.full_like(self.t, self.problem.horizon)))
        self.payoffs = require_finite(functions.terminal(ends))

    def driver_reads_z(self) -> bool:
        """By autograd's record, which shows a use of z that is idle here, and by value, which shows a jump."""
        z = self.noise.normal(1, self.rows, self.problem.noise_dim, dtype=self.problem.dtype)
        z *= (_size(self.payoffs) or 1.0) / math.sqrt(self.problem.horizon)
        with torch.enable_grad():
            plain = self.functions.driver(self.t, self.x, self.payoffs, torch.zeros_like(z, requires_grad=True))
        moved = (self.functions.driver(self.t, self.x, self.payoffs, factor * z) for factor in (1.0, _FAR_Z))
        return plain.requires_grad or not all(torch.equal(plain, driver) for driver in moved)

    def linearise(self, field: Tensor) -> tuple[LinearPart, Lipschitz]:
        """The mean slopes of the driver over the points, and how far the slopes stray from them."""
        reads_z, horizon = field.shape[-1] > 1, self.problem.horizon
        with torch.enable_grad():
            y = field[..., 0].clone().requires_grad_()
            z = field[..., 1:].clone() if reads_z else field.new_zeros(1, self.rows, self.problem.noise_dim)
            in_y, in_z = slopes(self.functions.driver(self.t, self.x, y, z.requires_grad_()), y, z)
        rate, tilt = in_y.mean().item(), in_z.mean((0, 1))
        lipschitz = Lipschitz(_size(in_y - rate) * horizon, _size((in_z - tilt).norm(dim=-1)) * math.sqrt(horizon))
        return LinearPart(rate, tilt if reads_z else None, field.mean((0, 1))), lipschitz

    def first_linear_part(self) -> LinearPart:
        """About y = g and z = 0."""
        z = self.payoffs.new_zeros(1, self.rows, self.problem.noise_dim if self.driver_reads_z() else 0)
        return self.linearise(torch.cat([self.payoffs[..., None], z], -1))[0]

    def better_linear_part(self, linear: LinearPart, steps: int) -> tuple[LinearPart, Lipschitz]:
        """About the solution of the last linear equation. It refuses if the rest of the driver is too strong."""
        for done in range(_ROUNDS):
            iterates = Iterates(self.functions, linear, (steps,), self.noise)
            field = iterates.repeat(iterates.first_field, _PAIRS, self.t, self.x).mean(-3)
            linear, lipschitz = self.linearise(require_finite(field))
            if done == _ROUNDS - 1 or lipschitz.ratio(_DEEPEST_LEVEL) > 1:  # another round could overflow
                _refuse_if_hopeless(lipschitz)
        return replace(linear, reach=self.reach(field)), lipschitz

    def reach(self, field: Tensor) -> float:
        """The furthest that z strays from its mean, if the driver grows faster than z. Otherwise z is left free."""
        y, z = field[..., 0], field[..., 1:]
        if not z.any():
            return math.inf
        plain, near, far = (self.functions.driver(self.t, self.x, y, factor * z) for factor in (0.0, 1.0, _FAR_Z))
        if _size(far - plain) <= _SUPERLINEAR * _FAR_Z * _size(near - plain) or torch.equal(near, plain):
            return math.inf
        return (z - z.mean((0, 1))).norm(dim=-1).max().item() or math.inf

    def coarsest_steps(self, linear: LinearPart) -> int:
        """The fewest steps from which on every grid stays close to a fine one, on the same noise."""
        for fine_steps in sorted({max(steps, self.fine_steps) for steps in _FINE_STEPS}):
            grids = _halvings(fine_steps)
            iterates = Iterates(self.functions, linear, grids, self.noise)
            samples = iterates.at_origin(iterates.first, self.rows)
            fine = require_finite(samples[0])
            close = max(_CLOSE_IN_SPREAD * fine.std().item(), _CLOSE_IN_SIZE * _size(fine))
            far = [steps for steps, sample in zip(grids, samples, strict=True) if not _size(sample - fine) <= close]
            steps = 2 * max(far) if far else 1
            if steps < fine_steps:
                return steps
        raise InputError(
            f"Multilevel Picard cannot solve this equation: Euler's paths do not settle within {2 * fine_steps:,} "
            "steps, so the dynamics are too stiff or the payoff too rough. Shorten the horizon, or use the tuned model."
        )

    def paths(self, functions: Functions, linear: LinearPart) -> Tensor:
        """Single paths' samples of the first term, on noise that is the same at each call."""
        iterates = Iterates(functions, linear, (self.fine_steps,), self.noise.branch(0))
        return iterates.first_paths(*functions.origin(self.rows))[0].double()

    def hidden_payoff(self, linear: LinearPart) -> float:
        if self.payoffs.min() < self.payoffs.max():
            return 0.0
        t, x = self.functions.origin(self.rows)
        changes = []
        for spread in _FAR_SPREADS:
            ends = Euler(self.functions, (self.fine_steps,), self.noise, spread=spread).walk(
                t, x, t + self.problem.horizon
            )
            changes.append((self.functions.terminal(ends) - self.payoffs).nan_to_num(0.0, 0.0, 0.0).abs().max().item())
        return math.exp(linear.rate * self.problem.horizon) * next((change for change in changes if change), 0.0)


def _refuse_if_hopeless(lipschitz: Lipschitz) -> None:
    if lipschitz.ratio(_DEEPEST_LEVEL) <= _HOPELESS_RATIO:
        return
    limits = [_HOPELESS_RATIO / alone.ratio(_DEEPEST_LEVEL) for alone in (Lipschitz(1, 0), Lipschitz(0, 1))]
    raise InputError(
        "Multilevel Picard cannot solve this equation: the driver's Lipschitz constant is too large for the horizon. "
        f"Without its linear part, the driver has L T = {lipschitz.in_y:.2g} in y and L sqrt(T) = "
        f"{lipschitz.in_z:.2g} in z, and the levels converge in time only below {limits[0]:.2g} in y alone or "
        f"{limits[1]:.2g} in z alone. Shorten the horizon, or use the tuned model."
    )


def run_pilot(functions: Functions, tolerance: float, least_steps: int, noise: Noise) -> Pilot:
    """`functions` are in float64. It raises FloatingPointError if paths leave the finite numbers."""
    survey = _Survey(functions, least_steps, noise)
    linear = survey.first_linear_part()
    steps = max(least_steps, survey.coarsest_steps(linear))
    linear, lipschitz = survey.better_linear_part(linear, 2 * steps)

    paths = require_finite(survey.paths(functions, linear))
    size = _size(paths)
    single = Functions(replace(functions.problem, dtype=torch.float32), functions.meter)
    rounding = _size(survey.paths(single, linear) - paths) + 4 * torch.finfo(torch.float32).eps * size
    scale = max(abs(paths.mean().item()), NEAR_ZERO * size)
    if rounding < _ROUNDING_SHARE * tolerance * scale:
        functions = single
    else:  # each step may add a unit in the last place
        rounding = survey.fine_steps * torch.finfo(torch.float64).eps * size
    return Pilot(functions, linear, lipschitz, steps, size, rounding, survey.hidden_payoff(linear))
