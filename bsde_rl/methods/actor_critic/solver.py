"""The tuned model's solver: train in stages while that is cheaper than sampling, then sample to the tolerance."""

import math
from dataclasses import asdict, astuple, dataclass, replace
from typing import Any

from bsde_rl.diagnostics import RegionAccuracy
from bsde_rl.errors import Divergence, OutOfTime
from bsde_rl.history import Event, finite
from bsde_rl.methods.actor_critic import ActorCritic, planner
from bsde_rl.methods.actor_critic.causes import cause_of_failure
from bsde_rl.methods.actor_critic.checkpoint import Checkpoint
from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.planner import BETTER, POLICY_ONLY, WORSE, Evidence, Stage
from bsde_rl.methods.actor_critic.policies import training_policy
from bsde_rl.methods.actor_critic.stages import Candidate, FirstStageDiverged, Trainer
from bsde_rl.methods.actor_critic.surface import Refining, Surface
from bsde_rl.methods.job import Job
from bsde_rl.paths.footprint import survey_footprint
from bsde_rl.sampling.estimate import Estimate, cut_short, failure
from bsde_rl.solution import Solution

_FOOTPRINT = 5
_LEAST_SAMPLING = 0.7  # beside the work of a first stage: so little time buys accuracy well inside the tolerance
_REMAINDER_SHARE = 0.6  # of the target: beyond it, too little is left for sampling
_FAR_OFF = 30  # times the error that the network may have
_MOST_FUTILE = 2
_CHECKPOINT_FROM = 2.0  # work below which starting again is as good as resuming
# What a region aims for while this share of the budget is unspent, in tolerances: by default 0.07%, 4% and 1.6%.
_POLISHING_SHARE, _WANTED_VALUE, _WANTED_OF_SPREAD, _WANTED_SQUARED_GRADIENT = 0.25, 0.7, 40, 0.25


@dataclass
class _Progress:
    diverged: bool = False
    futile: int = 0  # stages in a row that left the network far off and its loss much as it was
    stalled: bool = False  # the last stage did not make sampling much cheaper


class _Run:
    def __init__(self, job: Job, model: ActorCritic) -> None:
        self.job, self.model, self.trainer, self.progress = job, model, Trainer(job, model), _Progress()
        self.allowed = model.allowed_work(job.tolerance.relative)
        # The budget is left out, since a larger one goes on from where a smaller one ended.
        settings = replace(model, budget=None, network=getattr(model.network, "__name__", None))
        identity = (settings, job.optimizer, job.problem.discretization, job.steps, job.seed, job.tolerance, job.region)
        self.checkpoint = job.checkpoint and Checkpoint(job.checkpoint, repr(identity))

    def _budget(self, estimating_work: float = 0.0) -> float:
        """For planning: no more than fits in the time that is left, at about a unit a second."""
        return min(self.allowed, self.trainer.work + estimating_work + self.job.history.seconds_left)

    def _region_tolerance(self, candidate: Candidate) -> float:
        return self.job.tolerance.target(candidate.size) / candidate.size

    def _shortfall(self, candidate: Candidate) -> float:
        correction, accuracy = candidate.correction, candidate.accuracy
        if not math.isfinite(correction.error):
            return math.inf
        ratios = [correction.critics_error / (_REMAINDER_SHARE * correction.target or 1.0)]
        if accuracy is not None:
            tolerance = self._region_tolerance(candidate)
            ratios.append((accuracy.value / tolerance) ** 2)  # squared, as the remainder is
            if self.trainer.work < _POLISHING_SHARE * self.allowed:
                ratios.append((accuracy.value / _WANTED_VALUE / tolerance) ** 2)
                ratios.append((accuracy.value_to_spread / _WANTED_OF_SPREAD / tolerance) ** 2)
                ratios.append(accuracy.gradient**2 / (_WANTED_SQUARED_GRADIENT * tolerance))
        return max(ratios) if all(map(math.isfinite, ratios)) else math.inf

    def _wanted_stage(self, best: Candidate) -> Stage | None:
        progress, correction, pilot = self.progress, best.correction, self.trainer.pilot
        needless = correction.error <= correction.target or correction.outclassed
        if (needless and self.job.region is None) or progress.diverged or progress.futile >= _MOST_FUTILE:
            return None
        reading = best.critic(pilot.t, pilot.x.to(best.critic.problem.dtype))
        evidence = Evidence(
            cost=best.critic.cost,
            shortfall=self._shortfall(best),
            sampling_work=correction.sampling_work() * (not correction.outclassed),
            base_steps=correction.ladder.levels[0].steps,
            resolving_steps=correction.ladder.resolving_steps,
            steers=pilot.is_steered(best.critic.problem, reading.value, reading.z),
            stalled=progress.stalled or correction.plain,  # a network that plain paths beat is far from paying
            training_work=self.trainer.work,
            estimating_work=correction.work,
            looking_work=correction.looking_work,
            budget=self._budget(correction.work),
            waiting=correction.waiting.mendable / (correction.target or 1.0),
        )
        return planner.next_stage(best.stage, evidence)

    def _advance(self, best: Candidate, stage: Stage) -> Candidate:
        """Train this stage, and return the better critic."""
        progress = self.progress
        try:
            budget = self.allowed - best.correction.work
            candidate, afresh = self.trainer.further(best, stage, self._shortfall(best) > 1, budget)
        except Divergence:
            progress.diverged = True
            return best
        progress.stalled = not candidate.correction.sampling_work() < best.correction.sampling_work() / 2
        finite_error = math.isfinite(candidate.correction.error)
        improved = finite_error and (candidate.loss < BETTER * best.loss or afresh)
        progress.futile = 0 if improved or self._shortfall(candidate) < _FAR_OFF else progress.futile + 1
        broken = not finite_error and math.isfinite(best.correction.error)
        if broken or (not afresh and candidate.loss > WORSE * best.loss and not best.correction.findings.modes):
            best.stage = replace(best.stage, setbacks=best.stage.setbacks + 1)
            best, candidate = candidate, best
        self.trainer.work += best.correction.work
        return candidate

    def _save(self, best: Candidate, finished: bool = False) -> None:
        if self.checkpoint and (finished or self.trainer.work + best.correction.work >= _CHECKPOINT_FROM):
            state = {
                "progress": asdict(self.progress),
                "training": [self.trainer.work, self.trainer.iterations],
                "stage": asdict(best.stage),
                "correction": best.correction.state(),
                "accuracy": best.accuracy and asdict(best.accuracy),
                "size": best.size,
                "loss": best.loss,
                "history": [asdict(event) for event in self.job.history.events],
            }
            self.checkpoint.write(best.critic, state, finished)

    def _resume(self, critic: Critic, state: dict[str, Any]) -> Candidate:
        stage, accuracy = Stage(**state["stage"]), state["accuracy"] and RegionAccuracy(**state["accuracy"])
        correction = self.trainer.correction(stage, critic)
        self.progress, (self.trainer.work, self.trainer.iterations) = _Progress(**state["progress"]), state["training"]
        self.job.history.resume([Event(**event) for event in state["history"]])
        critic, correction = correction.sampler.critic, correction.resumed(state["correction"])
        return Candidate(stage, critic, correction, accuracy, state["size"], state["loss"])

    def _improve(self, best: Candidate) -> Candidate | None:
        """One stage of training or one round of sampling. None when there is nothing useful left to do."""
        self._save(best)
        # Sampling can uncover heavy tails that the first look missed, so training stays an option throughout.
        if stage := self._wanted_stage(best):
            return self._advance(best, stage)
        least = _LEAST_SAMPLING * replace(best.stage, iterations=self.model.iterations).work(best.critic.cost)
        if not best.correction.improve(least, self.allowed - self.trainer.work):
            return None
        self.job.history.estimating(self.trainer.iterations, best.correction.value, best.correction.error)
        return best

    def _verdict(self, best: Candidate) -> Estimate:
        estimate, accuracy = best.correction.estimate(), best.accuracy
        if estimate.status == "ok" and accuracy is not None and not accuracy.value <= self._region_tolerance(best):
            message = (
                f"The value at x0 meets the tolerance, but over the region the network is off by "
                f"{accuracy.value:.2%}. Use refine(x), shrink the region, or raise model.budget."
            )
            return replace(estimate, status="inaccurate", message=message)
        return estimate

    def _solution(self, estimate: Estimate, stage: Stage, critic: Critic, accuracy: RegionAccuracy | None) -> Solution:
        """A failed run keeps its network too, to be looked at."""
        job, (relative, absolute) = self.job, astuple(self.job.tolerance)
        policy, noise = training_policy(critic, 0 if estimate.value is None else stage.steered), job.noise(_FOOTPRINT)
        footprint = survey_footprint(critic.problem, job.region, stage.finest, critic.scales.spread, noise, policy)
        hidden, policy_only = self.trainer.pilot.hidden_payoff, stage.steered == POLICY_ONLY
        refining = Refining(stage.finest, relative, self.allowed, hidden, job.seed, policy_only, absolute)
        surface = Surface(critic, footprint, job.region, refining)
        return job.solution(
            estimate,
            surface,
            steps=stage.steps,
            network_value=finite(surface.start_value()),
            parameters=sum(weight.numel() for weight in critic.parameters()),
            region_accuracy=accuracy,
            work=self.trainer.work,
        )

    def _diverged(self, divergence: FirstStageDiverged) -> Solution:
        self.job.history.lift_limit()
        stage, critic = divergence.stage, divergence.critic
        cause = cause_of_failure(critic, 0.0, critic.problem.x0, stage.steps)
        return self._solution(failure(cause or f"{divergence}. Lower the learning rate"), stage, critic, None)

    def solve(self) -> Solution:
        earlier = self.checkpoint and self.checkpoint.read(self.trainer.problem, self.model.network)
        try:
            best = self._resume(*earlier) if earlier else self.trainer.first(self._budget())
        except FirstStageDiverged as divergence:
            return self._diverged(divergence)
        late = False
        try:
            while better := self._improve(best):
                best = better
        except OutOfTime:
            late = True
        self.job.history.lift_limit()
        self._save(best, finished=True)
        estimate = self._verdict(best)
        self.trainer.work += best.correction.work
        return self._solution(cut_short(estimate) if late else estimate, best.stage, best.critic, best.accuracy)


def solve_tuned(job: Job, model: ActorCritic) -> Solution:
    return _Run(job, model).solve()
