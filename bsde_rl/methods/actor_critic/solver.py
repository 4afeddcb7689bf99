"""The tuned model's solver: train in stages while that is cheaper than sampling, then sample to the tolerance."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

from bsde_rl.diagnostics import RegionAccuracy
from bsde_rl.errors import Divergence
from bsde_rl.history import Event, finite
from bsde_rl.methods.actor_critic import ActorCritic, planner
from bsde_rl.methods.actor_critic.building import build_critic, wants_forms
from bsde_rl.methods.actor_critic.checkpoint import Checkpoint
from bsde_rl.methods.actor_critic.correction import Correction, confirmed
from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.lines import payoff_is_nearly_a_sum, solve_lines, table_work
from bsde_rl.methods.actor_critic.local import spot_check
from bsde_rl.methods.actor_critic.loss import return_losses
from bsde_rl.methods.actor_critic.own_critic import ModuleCritic
from bsde_rl.methods.actor_critic.pilot import Pilot, fly_pilot, pilot_under_policy
from bsde_rl.methods.actor_critic.planner import POLICY_ONLY, Evidence, Stage
from bsde_rl.methods.actor_critic.policies import training_policy
from bsde_rl.methods.actor_critic.surface import Refining, Surface
from bsde_rl.methods.actor_critic.warm_start import fit_level, level_table, warm_start
from bsde_rl.methods.job import Job
from bsde_rl.methods.training.loop import rise_and_fall, train
from bsde_rl.paths.footprint import survey_footprint
from bsde_rl.sampling.estimate import Estimate, failure
from bsde_rl.settings import TOLERANCE
from bsde_rl.solution import Solution

_PILOT, _WEIGHTS, _TRAINING, _ESTIMATE, _SPOTS, _FOOTPRINT, _WARM_START = range(7)
_LINES = 20
_LEAST_SAMPLING = 0.7  # beside the work of a first stage: so little time buys accuracy well inside the tolerance
_REMAINDER_SHARE = 0.6  # of the target: beyond it, too little is left for sampling
_FAR_OFF = 30  # times the error that the network may have
_BETTER, _WORSE = 0.7, 1.5  # times the loss of the stage before, beyond its noise
_MOST_FUTILE = 2
_PROMISING = 2.0  # times the best loss, for a table before training, which soon learns a simple coupling
_TABLE_SHARE = 0.1  # of the budget, at most, for a table that may prove useless
_LEVELLING = 12  # iterations that cost as much as fitting the level of a table
_CHECKPOINT_FROM = 2.0  # work below which starting again is as good as resuming
_MOST_EXTRA_BUDGET, _EXTRA_BUDGET_POWER = 10.0, 0.7  # for a tolerance tighter than the default
# What a region aims for while this share of the budget is unspent, in tolerances: by default 0.07%, 4% and 1.6%.
_POLISHING_SHARE, _WANTED_VALUE, _WANTED_OF_SPREAD, _WANTED_SQUARED_GRADIENT = 0.25, 0.7, 40, 0.25


@dataclass
class _Candidate:
    """A trained critic and what is known of it."""

    stage: Stage
    critic: Critic
    correction: Correction
    accuracy: RegionAccuracy | None
    loss: float  # in the units of u


@dataclass
class _Progress:
    work: float = 0.0  # not counting the current candidate's correction
    iterations: int = 0
    diverged: bool = False
    futile: int = 0  # stages in a row that left the network far off and its loss much as it was
    stalled: bool = False  # the last stage did not make sampling much cheaper
    tried_sums: bool = False


class _Run:
    def __init__(self, job: Job, model: ActorCritic) -> None:
        self.job, self.model, self.region, self.progress = job, model, job.region, _Progress()
        self.pilot = fly_pilot(job.problem, job.region, job.steps, job.noise(_PILOT))
        self.problem = replace(job.problem, dtype=self.pilot.float_type(job.tolerance))
        tighter = max(TOLERANCE / job.tolerance.relative, 1.0)
        self.budget = model.budget * min(tighter**_EXTRA_BUDGET_POWER, _MOST_EXTRA_BUDGET)
        # The budget is left out, since a larger one goes on from where a smaller one ended.
        settings = replace(model, budget=ActorCritic.budget, network=getattr(model.network, "__name__", None))
        identity = (settings, job.optimizer, job.problem.discretization, job.steps, job.seed, job.tolerance, job.region)
        self.checkpoint = job.checkpoint and Checkpoint(job.checkpoint, repr(identity))

    def _correction(self, stage: Stage, critic: Critic) -> Correction:
        noise, x0 = self.job.noise(_ESTIMATE, stage.index), self.problem.x0
        return Correction(critic, 0.0, x0, stage.finest, self.job.tolerance, self.pilot.hidden_payoff, noise)

    def _new_critic(self, stage: Stage, pilot: Pilot, guide: Critic | None) -> Critic:
        weights, start = (self.job.noise(purpose, stage.index) for purpose in (_WEIGHTS, _WARM_START))
        if self.model.network is None:
            critic = build_critic(self.problem, pilot, stage.width, stage.dense, weights)
            warm_start(critic, stage.batches(self.region), start, guide)
            return critic
        own = ModuleCritic(self.problem, pilot.scales, pilot.heavy_tails, self.model.network, weights)
        own.probe(pilot, start)
        own.count()
        fit_level(own, stage.batches(self.region), start)
        return own

    def _train(self, stage: Stage, critic: Critic, guide: Critic | None = None) -> _Candidate:
        job, progress, before = self.job, self.progress, self.progress.iterations
        losses = return_losses(critic, stage.batches(self.region), job.noise(_TRAINING, stage.index), guide)
        progress.work += stage.work(critic.cost)
        for done, loss in train(critic, losses, stage.iterations, job.optimizer, stage.learning_rate, rise_and_fall):
            progress.iterations = before + done
            job.history.training(progress.iterations, before + stage.iterations, loss, critic.start_value())
        critic = confirmed(critic, 0.0, self.problem.x0, stage.steps)
        correction, accuracy = self._correction(stage, critic), None
        correction.first_look()
        job.history.estimating(progress.iterations, correction.value, correction.error)
        if self.region is not None:
            accuracy, work = spot_check(critic, self.region, stage.finest, job.noise(_SPOTS, stage.index))
            progress.work += work
        return _Candidate(stage, critic, correction, accuracy, loss * critic.scales.value_scale.item())

    def _first_candidate(self) -> _Candidate:
        problem, pilot = self.job.problem, self.pilot
        slope = problem.payoff(pilot.end)[1][:, : pilot.x.shape[1]].expand_as(pilot.x)
        steers = pilot.is_steered(problem, pilot.value, problem.pull_back(pilot.t, pilot.x, slope))
        dense, on_cpu = wants_forms(problem, pilot), problem.device.type == "cpu"
        stage = planner.first_stage(self.model, pilot.steps, problem.dim, dense, steers, bool(self.region), on_cpu)
        return self._train(stage, self._new_critic(stage, pilot, None))

    def _shortfall(self, candidate: _Candidate) -> float:
        correction, accuracy, tolerance = candidate.correction, candidate.accuracy, self.job.tolerance.relative
        if not math.isfinite(correction.error):
            return math.inf
        ratios = [correction.remainder.lasting / (_REMAINDER_SHARE * correction.target or 1.0)]
        if accuracy is not None:
            ratios.append((accuracy.value / tolerance) ** 2)  # squared, as the remainder is
            if self.progress.work < _POLISHING_SHARE * self.budget:
                ratios.append((accuracy.value / _WANTED_VALUE / tolerance) ** 2)
                ratios.append((accuracy.value_to_spread / _WANTED_OF_SPREAD / tolerance) ** 2)
                ratios.append(accuracy.gradient**2 / (_WANTED_SQUARED_GRADIENT * tolerance))
        return max(ratios) if all(map(math.isfinite, ratios)) else math.inf

    def _wanted_stage(self, best: _Candidate) -> Stage | None:
        progress, correction = self.progress, best.correction
        met = correction.error <= correction.target and self.region is None
        if met or progress.diverged or progress.futile >= _MOST_FUTILE:
            return None
        reading = best.critic(self.pilot.t, self.pilot.x.to(self.problem.dtype))
        evidence = Evidence(
            cost=best.critic.cost,
            shortfall=self._shortfall(best),
            sampling_work=correction.sampling_work(),
            base_steps=correction.ladder.levels[0].steps,
            resolving_steps=correction.ladder.resolving_steps,
            steers=self.pilot.is_steered(best.critic.problem, reading.value, reading.z),
            stalled=progress.stalled,
            training_work=progress.work,
            estimating_work=correction.work,
            budget=self.budget,
        )
        return planner.next_stage(best.stage, evidence)

    def _from_table(
        self, best: _Candidate, stage: Stage, pilot: Pilot, loss_to_beat: float = math.inf
    ) -> tuple[Stage, Critic] | None:
        """A fresh start from the equation solved along each coordinate, around the best critic's paths."""
        lines, weights, start = (self.job.noise(purpose, stage.index) for purpose in (_LINES, _WEIGHTS, _WARM_START))
        self.progress.work += table_work(best.critic, stage.steps)
        table = solve_lines(best.critic, pilot, stage.steps, lines)
        if table is None:
            return None
        critic = build_critic(self.problem, pilot, best.stage.width, stage.dense, weights, table)
        loss = level_table(critic, stage.batches(None), start)
        self.progress.work += replace(stage, iterations=_LEVELLING).work(critic.cost)
        if not loss * critic.scales.value_scale < loss_to_beat:
            return None
        return planner.summed_stage(self.model, best.stage, stage, loss), critic

    def _summed_start(self, best: _Candidate, stage: Stage, moved: Pilot | None) -> tuple[Stage, Critic] | None:
        """A table is tried once, if u may be nearly a sum. One that was kept is made again when the policy moves."""
        if best.stage.summed:
            return moved and self._from_table(best, replace(stage, steered=POLICY_ONLY), moved)
        if self.progress.tried_sums or self.model.network is not None or self.region is not None:
            return None
        self.progress.tried_sums = True
        affordable = table_work(best.critic, stage.steps) < _TABLE_SHARE * self.budget
        if not (affordable and payoff_is_nearly_a_sum(self.job.problem, self.pilot)):
            return None
        return self._from_table(best, stage, self.pilot, _PROMISING * best.loss)

    def _advance(self, best: _Candidate, stage: Stage) -> _Candidate:
        """Train this stage, and return the better critic."""
        progress, moved = self.progress, None
        if stage.steered and self._shortfall(best) > 1 and self.region is None:
            moved = pilot_under_policy(best.critic, self.pilot, stage.steps, self.job.noise(_PILOT, stage.index))
        try:
            if summed := self._summed_start(best, stage, moved):
                candidate = self._train(*summed)
            elif moved is None:
                noise = self.job.noise(_WEIGHTS, stage.index)
                candidate = self._train(stage, best.critic.grown(stage.width, stage.dense, noise))
            else:  # the earlier critic only steers the paths
                stage = planner.restart_stage(self.model, best.stage, stage)
                candidate = self._train(stage, self._new_critic(stage, moved, best.critic), best.critic)
        except Divergence:
            progress.diverged = True
            return best
        if candidate.stage.summed and not best.stage.summed and not candidate.loss < best.loss:  # u is not a sum
            progress.work += candidate.correction.work
            return best
        progress.stalled = not candidate.correction.sampling_work() < best.correction.sampling_work() / 2
        finite_error = math.isfinite(candidate.correction.error)
        improved = finite_error and (candidate.loss < _BETTER * best.loss or moved is not None)
        progress.futile = 0 if improved or self._shortfall(candidate) < _FAR_OFF else progress.futile + 1
        broken = not finite_error and math.isfinite(best.correction.error)
        if broken or (moved is None and candidate.loss > _WORSE * best.loss):
            best.stage = replace(best.stage, setbacks=best.stage.setbacks + 1)
            best, candidate = candidate, best
        progress.work += best.correction.work
        return candidate

    def _save(self, best: _Candidate, finished: bool = False) -> None:
        if self.checkpoint and (finished or self.progress.work + best.correction.work >= _CHECKPOINT_FROM):
            state = {
                "progress": asdict(self.progress),
                "stage": asdict(best.stage),
                "correction": best.correction.state(),
                "accuracy": best.accuracy and asdict(best.accuracy),
                "loss": best.loss,
                "history": [asdict(event) for event in self.job.history.events],
            }
            self.checkpoint.write(best.critic, state, finished)

    def _resume(self, critic: Critic, state: dict[str, Any]) -> _Candidate:
        stage, accuracy = Stage(**state["stage"]), state["accuracy"]
        critic = confirmed(critic, 0.0, self.problem.x0, stage.steps)
        correction = self._correction(stage, critic)
        correction.restore(state["correction"])
        self.progress = _Progress(**state["progress"])
        self.job.history.resume([Event(**event) for event in state["history"]])
        return _Candidate(stage, critic, correction, accuracy and RegionAccuracy(**accuracy), state["loss"])

    def run(self) -> _Candidate:
        earlier = self.checkpoint and self.checkpoint.read(self.problem, self.model.network)
        best = self._resume(*earlier) if earlier else self._first_candidate()
        while True:
            self._save(best)
            # Sampling can uncover heavy tails that the first look missed, so training stays an option throughout.
            least = _LEAST_SAMPLING * best.stage.work(best.critic.cost) * self.model.iterations / best.stage.iterations
            if stage := self._wanted_stage(best):
                best = self._advance(best, stage)
            elif best.correction.improve(least, self.budget - self.progress.work):
                self.job.history.estimating(self.progress.iterations, best.correction.value, best.correction.error)
            else:
                self._save(best, finished=True)
                return best

    def _verdict(self, best: _Candidate) -> Estimate:
        estimate, accuracy = best.correction.estimate(), best.accuracy
        if estimate.status == "ok" and accuracy is not None and not accuracy.value <= self.job.tolerance.relative:
            message = (
                f"The value at x0 meets the tolerance, but over the region the network is off by "
                f"{accuracy.value:.2%}. Use refine(x), shrink the region, or raise model.budget."
            )
            return replace(estimate, status="inaccurate", message=message)
        return estimate

    def solution(self, best: _Candidate) -> Solution:
        job, critic, stage, estimate = self.job, best.critic, best.stage, self._verdict(best)
        size = {"steps": stage.steps, "parameters": sum(weight.numel() for weight in critic.parameters())}
        if estimate.status == "failed":
            return job.solution(estimate, None, **size)
        policy, noise = training_policy(critic, stage.steered), job.noise(_FOOTPRINT)
        footprint = survey_footprint(critic.problem, self.region, stage.finest, critic.scales.spread, noise, policy)
        policy_only = stage.steered == POLICY_ONLY
        refining = Refining(
            stage.finest, job.tolerance.relative, self.budget, self.pilot.hidden_payoff, job.seed, policy_only
        )
        surface = Surface(critic, footprint, self.region, refining)
        return job.solution(
            estimate, surface, network_value=finite(critic.start_value()), region_accuracy=best.accuracy, **size
        )


def solve_tuned(job: Job, model: ActorCritic) -> Solution:
    run = _Run(job, model)
    try:
        return run.solution(run.run())
    except Divergence as cause:
        return job.solution(
            failure(
                f"{cause}. The solution may blow up before t = 0, or the driver may be undefined for some y or z: "
                "shorten the horizon, clamp inside the driver, or lower the learning rate"
            )
        )
