"""One stage of training, from a new critic or an earlier one, and the first look at what it gave."""

import math
from dataclasses import dataclass, replace
from typing import Any

from bsde_rl.diagnostics import RegionAccuracy
from bsde_rl.errors import Divergence, InputError
from bsde_rl.methods.actor_critic import ActorCritic, abandoned, planner
from bsde_rl.methods.actor_critic.building import build_critic, wants_forms
from bsde_rl.methods.actor_critic.choices import with_chances
from bsde_rl.methods.actor_critic.correction import Correction, Question, correction_of
from bsde_rl.methods.actor_critic.critic import Critic
from bsde_rl.methods.actor_critic.lines import payoff_is_nearly_a_sum, solve_lines, table_work
from bsde_rl.methods.actor_critic.local import spot_check
from bsde_rl.methods.actor_critic.loss import return_losses
from bsde_rl.methods.actor_critic.own_critic import FunctionCritic, ModuleCritic
from bsde_rl.methods.actor_critic.pilot import Pilot, fly_pilot, pilot_under_policy
from bsde_rl.methods.actor_critic.planner import BETTER, MIXED, POLICY_ONLY, Stage
from bsde_rl.methods.actor_critic.surface import Surface
from bsde_rl.methods.actor_critic.time_basis import time_basis_for
from bsde_rl.methods.actor_critic.warm_start import fit_level, level_table, warm_start
from bsde_rl.methods.job import Job
from bsde_rl.methods.training.loop import rise_and_fall, train
from bsde_rl.paths.proposal import Mixture
from bsde_rl.problem.problem import Problem
from bsde_rl.sampling.terms import NEGLIGIBLE

_PILOT, _WEIGHTS, _TRAINING, _ESTIMATE, _SPOTS, _, _WARM_START, _INITIAL, _LINES, _ABANDONED = range(10)
_WARM_START_WORK, _LEVELLING_WORK = 25, 12  # iterations
_PROMISING = 2.0  # times the best loss, for a table before training, which soon learns a simple coupling
_TABLE_SHARE = 0.1  # of the budget, at most, for a table that may prove useless
_TIME_TO_ESTIMATE = 0.4  # of a time limit, which the first stage leaves whatever its length
_USEFUL_START = 0.5  # of the variation of u: the loss of an initial critic that is better than a new one


@dataclass
class Candidate:
    """A trained critic and what is known of it."""

    stage: Stage
    critic: Critic
    correction: Correction
    accuracy: RegionAccuracy | None
    size: float  # of u over the region
    loss: float  # in the units of u


class FirstStageDiverged(Divergence):
    def __init__(self, cause: Divergence, stage: Stage, critic: Critic) -> None:
        super().__init__(cause)
        self.stage, self.critic = stage, critic


def _same_events(first: Problem, second: Problem) -> bool:
    """In all that shapes a network."""

    def outline(problem: Problem) -> list[Any]:
        listed = problem.agenda.listed
        faces = [None if item.speeds is None else len(item.speeds) for item in listed]
        return [problem.stationary, faces, *((item.label, item.dates, list(item.event.functions)) for item in listed)]

    return outline(first) == outline(second)


class Trainer:
    def __init__(self, job: Job, model: ActorCritic) -> None:
        self.job, self.model = job, model
        self.chances = max(planner.FIRST_CHANCES, job.steps) * bool(job.problem.agenda.american)
        problem = with_chances(job.problem, self.chances)
        self._lives = problem.span / problem.life if problem.stationary else None
        steps = planner.training_steps(job.steps, len(problem.agenda.dates), self._lives)
        self.pilot = fly_pilot(problem, job.region, steps, job.noise(_PILOT))
        self.problem = replace(problem, dtype=self.pilot.float_type(job.tolerance))
        self.work, self.iterations = 0.0, 0

    def correction(self, stage: Stage, critic: Critic) -> Correction:
        question = Question(0.0, self.job.problem.origin, stage.finest, self.job.tolerance, self.pilot.hidden_payoff)
        correction = correction_of(critic, question, self.job.noise(_ESTIMATE, stage.index))
        if stage.steered == POLICY_ONLY or stage.settled:
            noise, findings = self.job.noise(_ABANDONED, stage.index), correction.findings
            findings.abandoned = abandoned.abandoned_gain(critic, correction.kind.curvature, stage.finest, noise)
            findings.spent += critic.cost(abandoned.PATHS, stage.finest)
        return correction

    def _new_critic(self, stage: Stage, pilot: Pilot) -> Critic:
        noise = self.job.noise(_WEIGHTS, stage.index)
        problem = with_chances(self.problem, stage.chances)
        if self.model.network is None:
            return build_critic(problem, pilot, stage.width, stage.dense, noise)
        time_basis = time_basis_for(problem, problem.calendar)
        own = ModuleCritic(problem, pilot.scales, pilot.heavy_tails, self.model.network, time_basis, noise)
        own.probe(pilot, noise)
        own.count()
        return own

    def _warm_start(self, stage: Stage, critic: Critic, guide: Critic | None, explore: Mixture | None) -> None:
        batches, noise = stage.batches(self.job.region, explore), self.job.noise(_WARM_START, stage.index)
        self.work += replace(stage, iterations=_WARM_START_WORK).work(critic.cost)
        if isinstance(critic, ModuleCritic):
            fit_level(critic, batches, noise)
        else:
            warm_start(critic, batches, noise, guide)  # type: ignore[arg-type]

    def _train(
        self, stage: Stage, critic: Critic, guide: Critic | None = None, explore: Mixture | None = None
    ) -> float:
        """Returns the last loss."""
        job, before = self.job, self.iterations
        losses = return_losses(critic, stage.batches(job.region, explore), job.noise(_TRAINING, stage.index), guide)
        self.work += stage.work(critic.cost)
        for done, loss in train(critic, losses, stage.iterations, job.optimizer, stage.learning_rate, rise_and_fall):
            self.iterations = before + done
            job.history.training(self.iterations, before + stage.iterations, loss, critic.start_value())
            if not stage.index and job.history.seconds_left < _TIME_TO_ESTIMATE * job.history.time_limit:
                break
        return loss

    def _look(self, stage: Stage, critic: Critic, loss: float, budget: float) -> Candidate:
        job, correction = self.job, self.correction(stage, critic)
        critic, accuracy, size = correction.sampler.critic, None, 0.0
        correction = correction.first_look(budget - self.work)
        job.history.estimating(self.iterations, correction.value, correction.error)
        if job.region is not None:
            accuracy, size, work = spot_check(critic, job.region, stage.finest, job.noise(_SPOTS, stage.index))
            self.work += work
        return Candidate(stage, critic, correction, accuracy, size, loss * critic.scales.value_scale.item())

    def _first_stage(self) -> Stage:
        problem, pilot = self.job.problem, self.pilot
        slope = problem.payoff(pilot.end)[1][:, : pilot.x.shape[1]].expand_as(pilot.x)
        steers = pilot.is_steered(problem, pilot.value, problem.pull_back(pilot.t, pilot.x, slope))
        dense, on_cpu, region = wants_forms(problem, pilot), problem.device.type == "cpu", bool(self.job.region)
        stage = planner.first_stage(self.model, pilot.steps, problem.dim, dense, steers, region, on_cpu)
        stage = planner.with_choices(stage, self.chances + len(problem.agenda.dates) * problem.agenda.exercises)
        return replace(
            planner.with_breakpoints(stage, len(problem.breakpoints)),
            chances=self.chances,
            reach=planner.training_reach(self._lives),
        )

    def _initial(self, stage: Stage) -> tuple[Stage, Critic, float] | None:
        """The stage that goes on from the user's earlier solution, with its critic and loss, if that is any help."""
        if self.job.initial is None:
            return None
        surface, problem = self.job.initial.function, self.problem
        if not isinstance(surface, Surface) or isinstance(surface.critic, FunctionCritic):
            raise InputError("initial must be a solution of model=actor_critic: no other has a network to start from.")
        if (surface.problem.dim, surface.problem.noise_dim) != (problem.dim, problem.noise_dim):
            raise InputError(
                f"initial has d = {surface.problem.dim} and {surface.problem.noise_dim} noises, but this equation has "
                f"d = {problem.dim} and {problem.noise_dim}."
            )
        if not _same_events(surface.problem, problem):
            return None
        critic = surface.critic.bound_to(problem).to(problem.device)
        critic.stretch_time()
        stage = planner.continuing_stage(stage, critic.size, surface.refining.policy_only)
        batches = stage.batches(self.job.region, None)
        loss = next(return_losses(critic, batches, self.job.noise(_INITIAL))).item()
        if not surface.fingerprint.change(problem) and repr(surface.region) == repr(self.job.region):
            return replace(stage, iterations=0), critic, loss
        variation = max(self.pilot.value_scale.item(), critic.scales.value_scale.item() * (loss < _USEFUL_START / 5))
        return (stage, critic, loss) if loss * critic.scales.value_scale < _USEFUL_START * variation else None

    def first(self, budget: float) -> Candidate:
        planned = self._first_stage()
        initial = self._initial(planned)
        stage, critic, loss = initial or (planned, self._new_critic(planned, self.pilot), 0.0)
        if stage.iterations:
            stage = planner.within_budget(stage, critic.cost, budget)
            try:
                if initial is None:
                    self._warm_start(stage, critic, None, None)
                loss = self._train(stage, critic)
            except Divergence as cause:
                raise FirstStageDiverged(cause, stage, critic) from cause
        return self._look(replace(stage, iterations=stage.iterations or planned.iterations), critic, loss, budget)

    def _from_table(
        self, best: Candidate, stage: Stage, pilot: Pilot, loss_to_beat: float, budget: float
    ) -> Candidate | None:
        """A fresh start from the equation solved along each coordinate, around the best critic's paths."""
        lines, weights, start = (self.job.noise(purpose, stage.index) for purpose in (_LINES, _WEIGHTS, _WARM_START))
        self.work += table_work(best.critic, stage.steps)
        table = solve_lines(best.critic, pilot, stage.steps, lines)
        if table is None:
            return None
        critic = build_critic(self.problem, pilot, best.stage.width, stage.dense, weights, table)
        loss, scale = level_table(critic, stage.batches(None, None), start), critic.scales.value_scale.item()
        self.work += replace(stage, iterations=_LEVELLING_WORK).work(critic.cost)
        if not loss * scale < _PROMISING * loss_to_beat:
            return None
        stage = planner.summed_stage(self.model, best.stage, stage, loss)
        loss = self._train(stage, critic)
        return self._look(stage, critic, loss, budget) if loss * scale < loss_to_beat else None

    def _summed(self, best: Candidate, stage: Stage, moved: Pilot | None, budget: float) -> Candidate | None:
        """A table is tried once, if u may be nearly a sum. One that was kept is made again when the policy moves."""
        if best.stage.summed:
            stage = replace(stage, steered=POLICY_ONLY)
            return None if moved is None else self._from_table(best, stage, moved, math.inf, budget)
        if best.stage.index or best.stage.setbacks or self.model.network is not None or self.job.region is not None:
            return None
        if self.problem.agenda or self.problem.stationary:
            return None
        affordable = table_work(best.critic, stage.steps) < _TABLE_SHARE * budget
        # A table goes on straight beyond its ends, which is where heavy tails have their variance.
        if self.pilot.heavy_tails or not (affordable and payoff_is_nearly_a_sum(self.job.problem, self.pilot)):
            return None
        return self._from_table(best, stage, self.pilot, best.loss, budget)

    def further(self, best: Candidate, stage: Stage, falls_short: bool, budget: float) -> tuple[Candidate, bool]:
        """The candidate of this stage, and whether it started afresh, on paths that the best critic never saw."""
        findings, job, moved = best.correction.findings, self.job, None
        explore = None if best.correction.kind.linear else findings.modes
        if findings.abandoned > NEGLIGIBLE * best.correction.target:
            stage = replace(stage, steered=MIXED, settled=True)
        if falls_short and job.region is None and not stage.settled and (stage.steered or explore):
            # A network that has moved once is mended where it is: a second find is more likely its own fault.
            far = explore if findings.strategy > best.correction.target and stage.steered != POLICY_ONLY else None
            moved = pilot_under_policy(best.critic, self.pilot, stage.steps, far, job.noise(_PILOT, stage.index))
        if not explore and (summed := self._summed(best, stage, moved, budget)):
            return summed, moved is not None
        if moved is None:
            critic = best.critic.grown(stage.width, stage.dense, job.noise(_WEIGHTS, stage.index))
            if stage.chances != best.stage.chances:
                critic = critic.bound_to(with_chances(critic.problem, stage.chances))
            return self._look(stage, critic, self._train(stage, critic, None, explore), budget), False
        stage = planner.restart_stage(self.model, best.stage, stage)
        critic = self._new_critic(stage, moved)
        self._warm_start(stage, critic, best.critic, explore)  # the best critic only steers the paths
        loss = self._train(stage, critic, best.critic, explore)
        futile = loss * critic.scales.value_scale.item() > BETTER * best.loss
        stage = replace(stage, settled=futile and best.stage.steered == POLICY_ONLY)
        return self._look(stage, critic, loss, budget), True
