"""How long, how wide and on which paths each stage of the tuned model trains."""

import math
from dataclasses import dataclass, replace

from torch import Tensor

from bsde_rl.core.noise import Noise
from bsde_rl.core.problem import Problem
from bsde_rl.core.region import Box
from bsde_rl.errors import MOST_STEPS
from bsde_rl.estimation.estimator import Estimator
from bsde_rl.models.actor_critic import Agent
from bsde_rl.models.building import couples_coordinates
from bsde_rl.models.network import time_basis
from bsde_rl.models.pilot import Pilot, thin_out
from bsde_rl.settings import ActorCritic
from bsde_rl.training.returns import GROUPS, Sampling, training_paths

_DENSE_AT_ONCE = 32  # up to this d, quadratic forms cost too little to wait for a sign that they are needed
_GROWTH = 3
_MOST_NUMBERS = 2**21
MIXED, POLICY_ONLY = 3, 4  # one path in four stays uncontrolled if it can, since users ask about those too


@dataclass(frozen=True)
class Stage:
    index: int
    iterations: int
    batch: int
    steps: int
    rate: float
    width: int
    dense: bool
    steered: int  # paths in four that follow the policy
    extrapolated: bool
    setbacks: int = 0  # later stages that came out worse than this one

    @property
    def finest(self) -> int:
        return self.steps * (2 if self.extrapolated else 1)

    def sampling(self, region: Box | None) -> Sampling:
        return Sampling(self.steps, self.batch, region, self.steered, self.extrapolated)

    def work(self, agent: Agent) -> float:
        grids = 3 if self.extrapolated else 1
        points = self.batch * self.steps * grids
        policy = agent.work(16 * self.batch, self.steps * grids) / 16 if self.steered else 0.0
        return self.iterations * (1e-3 * (1 + grids) + 1.4 * agent.work(points, 1) + policy)


def _steering(problem: Problem, pilot: Pilot, y: Tensor, z: Tensor) -> int:
    """Training follows a policy that moves paths by about a standard deviation or more."""
    tilt = problem.linearise(pilot.t, pilot.x.to(z), y, z)[2]
    return MIXED if tilt.square().sum(-1).median() * problem.horizon > 0.5 else 0


def pilot_under_policy(agent: Agent, pilot: Pilot, steps: int, noise: Noise) -> Pilot | None:
    """New scales, if the policy takes paths far from those that the network was scaled for."""
    groups = len(pilot.end[0]) // pilot.x.shape[1]
    sampling = Sampling(steps, GROUPS * pilot.x.shape[1], None, POLICY_ONLY, extrapolated=False)
    paths = training_paths(agent, sampling, groups, noise)[0]
    t, x, end = thin_out(paths.times), thin_out(paths.x), paths.x[-1].flatten(0, 1)[None]
    network, basis = agent.network, time_basis(t, agent.problem.horizon).to(x.dtype)
    scaled, value = network.scale(basis, x), agent(t, x)[0].value
    features = network.standardise(basis, network.features(t, basis, scaled, agent.problem.payoff(x)[0])[0])
    fixed = features[..., : sum(agent.shape.features[:2]) + 1]  # g, any pool, and the squared distance
    moved = fixed.mean(1).abs().max() > 6 or scaled[-groups:].std((0, 1)).max() < 0.4
    if not (moved and value.isfinite().all()):
        return None
    return replace(pilot, t=t, x=x.double(), value=value.double(), end=end.double())


def first_stage(model: ActorCritic, problem: Problem, pilot: Pilot, region: Box | None) -> Stage:
    slope = problem.payoff(pilot.end)[1][:, : pilot.x.shape[1]].expand_as(pilot.x)
    steered = _steering(problem, pilot, pilot.value, problem.pull_back(pilot.t, pilot.x, slope))
    dense = problem.dim <= _DENSE_AT_ONCE or couples_coordinates(problem, pilot)
    # Tensors beyond a few million numbers cost more in page faults than in arithmetic.
    fitting = _MOST_NUMBERS // (pilot.steps * problem.dim) if problem.device.type == "cpu" else model.batch
    batch = min(model.batch, max(16, fitting // GROUPS * GROUPS))
    stage = Stage(0, model.iterations, batch, pilot.steps, model.learning_rate, model.width, dense, steered, False)
    if region is None:
        return stage
    # Over a region the network is the product, so it trains longer and without the time step's bias.
    steps = max(2, min(pilot.steps, pilot.steps // 4 + 5))
    return replace(stage, iterations=_GROWTH * model.iterations, steps=steps, extrapolated=True)


def restart_stage(model: ActorCritic, previous: Stage, planned: Stage) -> Stage:
    """A short stage from scratch. The policy may move again, so long training has to wait."""
    iterations = min(planned.iterations, 2 * model.iterations)
    return replace(planned, iterations=iterations, rate=model.learning_rate, width=previous.width, steered=POLICY_ONLY)


def next_stage(
    stage: Stage, pilot: Pilot, agent: Agent, estimator: Estimator, shortfall: float, affordable: float, cap: float
) -> Stage | None:
    """The stage for a network whose own error is `shortfall` times too large. None if no useful one is affordable."""
    if stage.setbacks > 1:
        return None
    reading, z = agent(pilot.t, pilot.x.to(agent.problem.dtype))
    finest = stage.finest
    ladder, far = estimator.ladder, shortfall > 2.5
    # The network learns its grid's solution, and its control variates suit that grid.
    refine = (
        stage.setbacks
        or ladder.levels[0].steps > 2 * finest
        or (shortfall > 1 and ladder.resolving_steps > 1.5 * finest)
    )
    # A network's squared error falls a little faster than the inverse of its iterations.
    growth = min(1.4 * shortfall**0.55, 8.0 if stage.extrapolated else 4.5) if shortfall > 1 else 1.5
    growth = max(growth, min(0.25 * estimator.sampling_work() / stage.work(agent), _GROWTH))
    if stage.extrapolated:  # the first stage over a region has no time-step bias to mend
        refine = refine and stage.index > 0
    larger_batch = far and stage.iterations > 1000
    following = replace(
        stage,
        index=stage.index + 1 + 10 * stage.setbacks,
        iterations=round(stage.iterations * growth / (2 if larger_batch else 1)),
        batch=2 * stage.batch
        if larger_batch
        else stage.batch * 5 // 8
        if refine and stage.batch >= 64
        else stage.batch,
        steps=min(stage.steps * (4 if far and ladder.resolving_steps > 3 * finest else 2), MOST_STEPS)
        if refine
        else stage.steps,
        rate=stage.rate * (0.3 if stage.setbacks else 0.6),
        width=2 * stage.width if far and stage.index == 1 else stage.width,
        dense=stage.dense or (far and stage.index > 0),
        steered=stage.steered or _steering(agent.problem, pilot, reading.value, z),
    )
    enlargement = 1 if (following.width, following.dense) == (stage.width, stage.dense) else 1.4
    cost = enlargement * following.work(agent)
    if affordable < 0.3 * min(cost, cap):
        return None
    return replace(following, iterations=math.ceil(min(cost, cap, affordable) / cost * following.iterations))
