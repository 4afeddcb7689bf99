"""A value with its error bar: sampling, time discretisation and the network's remainder."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from bsde_rl.core.noise import Noise
from bsde_rl.estimation.ladder import Ladder, Level
from bsde_rl.estimation.local import remainder_sample
from bsde_rl.estimation.tally import Tally
from bsde_rl.models.actor_critic import Agent

Status = Literal["ok", "inaccurate", "failed"]

QUANTILE = 1.96
NEAR_ZERO = 0.05  # a value below this share of the payoff's size is judged against that share
_SAMPLING_SHARE = 2 / 3  # of the tolerance at most: three standard errors, so that a miss beyond it is rare
_SMALL_REMAINDER = 0.005  # of the value, or of the variation of u if that is less
_MOST_GRIDS = 9
_MOST_REMAINDER_SAMPLES = 4096
_ROUND = 8.0  # the most work between two looks at the error, and so between two checkpoints
_REMEDIES = {
    "sampling": "Sampling noise dominates: raise model.budget or the tolerance.",
    "discretisation": "The time step dominates: raise N or model.budget, or give the equation an exact_step.",
    "network": "The network's error dominates: raise model.budget or model.width, or shorten the horizon.",
    "rounding": "Rounding dominates: raise the tolerance.",
}


@dataclass(frozen=True)
class Estimate:
    value: float | None  # None if failed
    error: float | None  # the half-width of the 95% interval
    status: Status
    message: str
    sources: dict[str, float]  # the parts of the error, which add up to it


def failure(cause: str) -> Estimate:
    return Estimate(None, None, "failed", f"No value: {cause}.", {})


class Estimator:
    """Estimates u at one point from a trained agent. `survey` takes a first look and `improve` goes on."""

    def __init__(
        self, agent: Agent, t: float, x: Tensor, steps: int, tolerance: float, hidden_payoff: float, noise: Noise
    ) -> None:
        self.agent, self.steps, self.tolerance, self.hidden_payoff = agent, steps, tolerance, hidden_payoff
        self.ladder = Ladder(agent, t, x, noise.branch(0))
        self.remainder, self._noise = Tally(), noise.branch(1)
        self._variation = agent.network.value_scale.item()

    def state(self) -> dict[str, Any]:
        levels = [asdict(level) for level in self.ladder.levels]
        return {"levels": levels, "work": self.work, "remainder": asdict(self.remainder), "steps": self.steps}

    def restore(self, state: dict[str, Any]) -> None:
        self.ladder.work, self.remainder, self.steps = state["work"], Tally(**state["remainder"]), state["steps"]
        self.ladder.levels = [
            Level(
                level["steps"],
                level["coupled"],
                Tally(**level["plain"]),
                [Tally(**tally) for tally in level["differences"]],
                Tally(**level["size"]),
            )
            for level in state["levels"]
        ]

    @property
    def work(self) -> float:
        return self.ladder.work

    @property
    def value(self) -> float:
        return self.ladder.value + self.remainder.mean

    @property
    def scale(self) -> float:
        return max(abs(self.value), NEAR_ZERO * self.ladder.payoff_size)

    @property
    def target(self) -> float:
        return self.tolerance * self.scale

    @property
    def _remainder_noise(self) -> float:
        return math.sqrt(self.remainder.variance / self.remainder.count)

    @property
    def _remainder_bound(self) -> float:
        """Far from the solution Newton's method converges slowly, so a large remainder has more terms behind it."""
        remainder, small = abs(self.remainder.mean), _SMALL_REMAINDER * min(self.scale, self._variation)
        return remainder * (1 + min(3.0, remainder / (small or 1.0)))

    @property
    def sources(self) -> dict[str, float]:
        # An event that n paths never met may still have probability 3 / n.
        unseen = 3 * self.hidden_payoff / self.ladder.levels[0].plain.count
        return {
            "sampling": QUANTILE * self.ladder.standard_error + unseen,
            "discretisation": self.ladder.bias(),
            # The remainder is added to the value, and yet counted in full: it is only the next term of a series.
            "network": self._remainder_bound + QUANTILE * self._remainder_noise,
            "rounding": 4 * torch.finfo(self.agent.problem.dtype).eps * max(abs(self.value), self.ladder.payoff_size),
        }

    @property
    def error(self) -> float:
        error = sum(self.sources.values())
        return error if math.isfinite(error + self.value) else math.inf

    def _sample_remainder(self) -> None:
        noise = self._noise.branch(self.remainder.count)
        # A grid finer than training's, or the part of the network's error that is the grid's would not show.
        steps = max(self.steps + self.steps // 2, min(self.ladder.resolving_steps, self.ladder.levels[-1].steps))
        sample, work = remainder_sample(self.agent, self.ladder.t, self.ladder.x, steps, noise)
        self.remainder.add(sample)
        self.ladder.work += work

    def survey(self) -> None:
        self.ladder.start(max(2, round(self.steps / 5)))
        while len(self.ladder.levels) < _MOST_GRIDS - 2 and (
            self.ladder.resolving_steps > self.ladder.levels[-1].steps or not math.isfinite(self.ladder.bias())
        ):
            if len(self.ladder.levels) > 4 and math.isinf(self.ladder.levels[-1].plain.variance):
                break  # not finite on any grid, so no instability of a coarse one
            self.ladder.refine()
        if math.isinf(self.ladder.levels[-1].plain.variance):
            self.remainder.add(torch.tensor([math.nan]))
            return
        self._sample_remainder()
        # A policy that is far off does more harm on finer grids, where it has more chances to act.
        if abs(self.remainder.mean) - self._remainder_noise > _SMALL_REMAINDER / 2 * self._variation:
            self.remainder, self.steps = Tally(), 2 * self.steps
            self._sample_remainder()
        self._try_finer_grids()
        # Enough to tell whether the network is good enough.
        while (
            abs(abs(self.remainder.mean) - self.target / 2) < QUANTILE * self._remainder_noise > self.target / 4
            and self.remainder.count < _MOST_REMAINDER_SAMPLES / 16
            and self.sampling_work() < 30 * self.work
        ):
            self._sample_remainder()

    def _try_finer_grids(self) -> None:
        """Noise falls on finer grids, at times by so much that they are cheaper."""
        ladder = self.ladder
        for change in (ladder.refine, ladder.refine_base, ladder.refine_base, ladder.refine_base):
            before, levels = ladder.work_left(ladder.plan(self.target / 2)), list(ladder.levels)
            if not 10 * self._refinement_work < before < math.inf:
                return
            change()
            if not ladder.work_left(ladder.plan(self.target / 2)) < 0.9 * before:
                ladder.levels = levels
                if change != ladder.refine:
                    return

    @property
    def _refinement_work(self) -> float:
        return self.agent.work(512, 3 * self.ladder.levels[-1].steps)

    @property
    def lasting_remainder(self) -> float:
        """The part of the network's error term that more samples are unlikely to remove."""
        return self._remainder_bound + self._remainder_noise / 2

    def _sampling_plan(self) -> list[tuple[Level, float]]:
        sources = self.sources
        room = max(
            self.target - self.lasting_remainder - self.ladder.bias(doubt=2) - sources["rounding"], self.target / 3
        )
        return self.ladder.plan(min(0.9 * room, 0.95 * _SAMPLING_SHARE * self.target) / QUANTILE)

    def sampling_work(self) -> float:
        """The work that sampling is expected to need still."""
        return self.ladder.work_left(self._sampling_plan()) if math.isfinite(self.error) else math.inf

    def improve(self, least_work: float, most_work: float) -> bool:
        """Spend one round on the part of the error that needs it. False when there is nothing useful left to do."""
        ladder, sources, before, left = self.ladder, self.sources, self.work, most_work - self.work
        met = self.error <= self.target and sources["sampling"] <= _SAMPLING_SHARE * self.target
        if math.isinf(self.error) or left <= 0 or (met and self.work >= 0.8 * least_work):
            return False
        # When a part that sampling cannot reduce is too large already, the others need not go far below it.
        goal = max(self.target, self._remainder_bound, sources["rounding"])
        can_refine = len(ladder.levels) < _MOST_GRIDS and self._refinement_work < left
        if can_refine and ladder.bias(doubt=2) > max(0.35 * goal - self.lasting_remainder, 0.15 * goal):
            ladder.refine()
        elif (
            QUANTILE * self._remainder_noise > 0.15 * max(goal, self.error / 2)
            and self.remainder.count < _MOST_REMAINDER_SAMPLES
        ):
            self._sample_remainder()
        elif met and can_refine and ladder.bias(doubt=2) > 0.3 * sources["sampling"] and self.work < least_work / 2:
            ladder.refine()
        elif met:
            ladder.follow(ladder.plan_for_work(least_work), left)
        elif sources["sampling"] < 0.25 * self.error and self.error - sources["sampling"] > self.target:
            if can_refine and sources["discretisation"] > 0.25 * self.error:
                ladder.refine()
        else:
            plan = self._sampling_plan()
            if not 0.1 * self.work < ladder.work_left(plan) < math.inf:
                # The bound on the bias is noisy too, and the last two differences are what sharpen it.
                extra = ladder.levels[-2:] if sources["discretisation"] > sources["sampling"] / 2 else []
                plan = [(level, (1.6 if level in extra else 1.15) * level.plain.count) for level, _ in plan]
            ladder.follow(plan, min(left, _ROUND, max(3 * self.work, 0.5)))
        return self.work > before

    def estimate(self) -> Estimate:
        if not math.isfinite(self.error):
            return failure(
                "paths under the learned policy met NaN or infinity. The solution may blow up before t = 0, or the "
                "driver may be undefined for some y or z: shorten the horizon, or clamp inside the driver"
            )
        sources = self.sources
        if self.error <= self.target:
            return Estimate(self.value, self.error, "ok", "The tolerance was met.", sources)
        remedy = _REMEDIES[max(sources, key=sources.__getitem__)]
        # The bounds on both biases rest on series that must be converging.
        if sources["network"] + sources["discretisation"] > 0.25 * max(abs(self.value), self.ladder.payoff_size):
            return failure(f"the estimate did not settle, as when a solution blows up before t = 0. {remedy[:-1]}")
        message = f"The error is {self.error:.2g}, but the tolerance asks for {self.target:.2g}. {remedy}"
        return Estimate(self.value, self.error, "inaccurate", message, sources)
