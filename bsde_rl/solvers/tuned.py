"""The tuned model's solver: train in stages while that is cheaper than sampling, then sample to the tolerance."""

import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from bsde_rl.core.region import Box
from bsde_rl.errors import Divergence, InputError
from bsde_rl.estimation.coverage import survey_coverage
from bsde_rl.estimation.estimator import Estimate, Estimator, failure
from bsde_rl.estimation.local import RegionAccuracy, spot_check
from bsde_rl.files.archive import read_archive, write_archive
from bsde_rl.history import Event, finite
from bsde_rl.models.actor_critic import Agent
from bsde_rl.models.building import build_agent, grow
from bsde_rl.models.pilot import Pilot, fly_pilot
from bsde_rl.models.saving import pack_agent, unpack_agent
from bsde_rl.settings import TOLERANCE, ActorCritic
from bsde_rl.solution import Solution
from bsde_rl.solvers.job import Job
from bsde_rl.solvers.stages import POLICY_ONLY, Stage, first_stage, next_stage, pilot_under_policy, restart_stage
from bsde_rl.surface import Surface
from bsde_rl.training.loop import rise_and_fall, train
from bsde_rl.training.returns import losses, training_policy
from bsde_rl.training.warm_start import warm_start

_PILOT, _WEIGHTS, _TRAINING, _ESTIMATE, _SPOTS, _COVERAGE, _WARM_START = range(7)
_TRAINING_SHARE = 0.7  # of the budget, at most
_LEAST_SAMPLING = 0.7  # beside the work of a first stage: so little time buys accuracy well inside the tolerance
_FAR_OFF = 30  # times the error that the network may have
_CHECKPOINT_FROM = 2.0  # work below which starting again is as good as resuming


@dataclass
class _Candidate:
    """A trained network and what is known of it."""

    stage: Stage
    agent: Agent
    estimator: Estimator
    accuracy: RegionAccuracy | None
    loss: float  # in the units of u


@dataclass
class _Progress:
    work: float = 0.0  # not counting the current candidate's estimator
    iterations: int = 0
    diverged: bool = False
    futile: int = 0  # stages in a row that left the network far off and its loss much as it was
    stalled: bool = False  # the last stage did not make sampling much cheaper


class _Run:
    def __init__(self, job: Job, model: ActorCritic, tolerance: float, region: Box | None, checkpoint: Path | None):
        self.job, self.model, self.tolerance, self.region, self.checkpoint = job, model, tolerance, region, checkpoint
        self.pilot = fly_pilot(job.problem, region, job.steps, job.noise(_PILOT))
        double = self.pilot.needs_double or tolerance < 5e-6
        self.problem = replace(job.problem, dtype=torch.float64 if double else torch.float32)
        # A tighter tolerance takes more work, and gets up to ten times the budget.
        self.budget = model.budget * min(max(TOLERANCE / tolerance, 1.0) ** 0.7, 10.0)
        self.progress = _Progress()
        ends = region and [end.tolist() for end in vars(region).values()]
        # A larger budget goes on from where a smaller one ended.
        settings = replace(model, budget=ActorCritic.budget)
        self.identity = repr((settings, job.optimizer, job.problem.discretization, job.steps, job.seed, tolerance, ends))

    def _estimator(self, stage: Stage, agent: Agent) -> Estimator:
        noise = self.job.noise(_ESTIMATE, stage.index)
        return Estimator(agent, 0.0, self.problem.x0, stage.finest, self.tolerance, self.pilot.hidden_payoff, noise)

    def _train(self, stage: Stage, pilot: Pilot, earlier: Agent | None) -> _Candidate:
        """With a new pilot, the earlier network only steers the paths. Otherwise training goes on from it."""
        job, progress = self.job, self.progress
        guide, noise = None if pilot is self.pilot else earlier, job.noise(_WEIGHTS, stage.index)
        if earlier is not None and guide is None:
            agent = grow(earlier, stage.width, stage.dense, noise)
        else:
            agent = build_agent(self.problem, pilot, stage.width, stage.dense, noise)
            warm_start(agent, stage.sampling(self.region), job.noise(_WARM_START, stage.index), guide)
        batches = losses(agent, stage.sampling(self.region), job.noise(_TRAINING, stage.index), guide)
        before = progress.iterations
        progress.work += stage.work(agent)
        for done, loss in train(agent, batches, stage.iterations, job.optimizer, stage.rate, rise_and_fall):
            progress.iterations = before + done
            job.history.training(progress.iterations, before + stage.iterations, loss, agent.start_value())
        estimator, accuracy = self._estimator(stage, agent), None
        estimator.survey()
        job.history.estimating(progress.iterations, estimator.value, estimator.error)
        if self.region is not None:
            accuracy, work = spot_check(agent, self.region, stage.finest, job.noise(_SPOTS, stage.index))
            progress.work += work
        return _Candidate(stage, agent, estimator, accuracy, loss * agent.network.value_scale.item())

    def _shortfall(self, candidate: _Candidate) -> float:
        """Above 1, the network's own error is too large, whatever sampling does."""
        estimator, accuracy = candidate.estimator, candidate.accuracy
        if not math.isfinite(estimator.error):
            return math.inf
        ratios = [estimator.lasting_remainder / (0.6 * estimator.target or 1.0)]
        if accuracy is not None:
            # Squared, as the remainder is.
            ratios.append((accuracy.value / self.tolerance) ** 2)
            if self.progress.work < 0.25 * self.budget:  # wanted, not promised: by default 0.07%, 4% and 1.6%
                ratios.append((accuracy.value / 0.7 / self.tolerance) ** 2)
                ratios.append((accuracy.value_to_spread / 40 / self.tolerance) ** 2)
                ratios.append(accuracy.gradient**2 / (0.25 * self.tolerance))
        return max(ratios) if all(map(math.isfinite, ratios)) else math.inf

    def _wanted_stage(self, best: _Candidate) -> Stage | None:
        """The next stage of training, if it is needed or cheaper than sampling."""
        progress, estimator = self.progress, best.estimator
        if progress.diverged or progress.futile > 1 or (estimator.error <= estimator.target and self.region is None):
            return None
        shortfall, affordable = self._shortfall(best), _TRAINING_SHARE * self.budget - progress.work - estimator.work
        # A stage costs a few times what came before it at most, since the forecast behind its length is rough.
        cap = math.inf if self.region else max(0.1 * self.budget, 2 * progress.work)
        stage = next_stage(best.stage, self.pilot, best.agent, estimator, shortfall, affordable, cap)
        if stage is None or shortfall > 1:
            return stage
        return stage if estimator.sampling_work() > stage.work(best.agent) * (8 if progress.stalled else 1.8) else None

    def _advance(self, best: _Candidate, stage: Stage) -> _Candidate:
        """Train this stage, and return the better network."""
        progress = self.progress
        moved = None
        if stage.steered and self._shortfall(best) > 1 and self.region is None:
            moved = pilot_under_policy(best.agent, self.pilot, stage.steps, self.job.noise(_PILOT, stage.index))
        try:
            if moved is None:
                candidate = self._train(stage, self.pilot, best.agent)
            else:
                candidate = self._train(restart_stage(self.model, best.stage, stage), moved, best.agent)
        except Divergence:
            progress.diverged = True
            return best
        progress.stalled = not candidate.estimator.sampling_work() < best.estimator.sampling_work() / 2
        helped = self._shortfall(candidate) < _FAR_OFF or (
            math.isfinite(candidate.estimator.error) and (candidate.loss < 0.7 * best.loss or moved is not None)
        )
        progress.futile = 0 if helped else progress.futile + 1
        broken = math.isinf(candidate.estimator.error) and math.isfinite(best.estimator.error)
        if broken or (moved is None and candidate.loss > 1.5 * best.loss):
            best.stage = replace(best.stage, setbacks=best.stage.setbacks + 1)
            best, candidate = candidate, best
        progress.work += best.estimator.work
        return candidate

    def _save(self, best: _Candidate) -> None:
        if self.checkpoint is None or self.progress.work + best.estimator.work < _CHECKPOINT_FROM:
            return
        shape, tensors = pack_agent(best.agent)
        content = {
            "identity": self.identity,
            "progress": asdict(self.progress),
            "stage": asdict(best.stage),
            "shape": shape,
            "estimator": best.estimator.state(),
            "accuracy": best.accuracy and asdict(best.accuracy),
            "loss": best.loss,
            "history": [asdict(event) for event in self.job.history.events],
        }
        write_archive(self.checkpoint, content, tensors)

    def _resume(self, checkpoint: Path) -> _Candidate:
        content, tensors = read_archive(checkpoint)
        if content.get("identity") != self.identity:
            raise InputError(f"{checkpoint} belongs to a run with other settings. Name another file, or delete it.")
        agent, stage = unpack_agent(self.problem, content["shape"], tensors), Stage(**content["stage"])
        estimator = self._estimator(stage, agent)
        estimator.restore(content["estimator"])
        self.progress = _Progress(**content["progress"])
        self.job.history.resume([Event(**event) for event in content["history"]])
        return _Candidate(
            stage, agent, estimator, content["accuracy"] and RegionAccuracy(**content["accuracy"]), content["loss"]
        )

    def run(self) -> _Candidate:
        if self.checkpoint is not None and self.checkpoint.exists():
            best = self._resume(self.checkpoint)
        else:
            best = self._train(first_stage(self.model, self.job.problem, self.pilot, self.region), self.pilot, None)
        while True:
            self._save(best)
            # Sampling can uncover heavy tails that the first look missed, so training stays an option throughout.
            least = _LEAST_SAMPLING * best.stage.work(best.agent) * self.model.iterations / best.stage.iterations
            if stage := self._wanted_stage(best):
                best = self._advance(best, stage)
            elif best.estimator.improve(least, self.budget - self.progress.work):
                self.job.history.estimating(self.progress.iterations, best.estimator.value, best.estimator.error)
            else:
                return best

    def verdict(self, best: _Candidate) -> Estimate:
        estimate = best.estimator.estimate()
        if estimate.status == "ok" and best.accuracy is not None and not best.accuracy.value <= self.tolerance:
            message = (
                f"The value at x0 meets the tolerance, but over the region the network is off by "
                f"{best.accuracy.value:.2%}. Use refine(x), shrink the region, or raise model.budget."
            )
            return replace(estimate, status="inaccurate", message=message)
        return estimate

    def surface(self, best: _Candidate) -> Surface:
        agent, steps = best.agent, best.stage.finest
        policy = training_policy(agent, best.stage.steered)
        coverage = survey_coverage(
            self.problem, self.region, steps, agent.network.spread, self.job.noise(_COVERAGE), policy
        )
        return Surface(
            agent,
            coverage,
            self.region,
            steps,
            self.tolerance,
            self.budget,
            self.pilot.hidden_payoff,
            self.job.seed,
            best.stage.steered == POLICY_ONLY,
        )


def solve_tuned(
    job: Job, model: ActorCritic, tolerance: float, region: Box | None, checkpoint: Path | None
) -> Solution:
    run = _Run(job, model, tolerance, region, checkpoint)
    try:
        best = run.run()
    except Divergence as cause:
        message = failure(
            f"{cause}. The solution may blow up before t = 0, or the driver may be undefined for some y or z: "
            "shorten the horizon, clamp inside the driver, or lower the learning rate"
        ).message
        solution = Solution(None, None, "failed", message, None, 0, job.steps, run.problem)
    else:
        estimate = run.verdict(best)
        solved = estimate.status != "failed"
        solution = Solution(
            estimate.value,
            estimate.error,
            estimate.status,
            estimate.message,
            finite(best.agent.start_value()) if solved else None,
            sum(weight.numel() for weight in best.agent.parameters()),
            best.stage.steps,
            run.problem,
            error_sources=estimate.sources,
            region_accuracy=best.accuracy if solved else None,
            surface=run.surface(best) if solved else None,
        )
    return solution
