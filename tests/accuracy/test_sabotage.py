"""The accuracy tests must fail when the solver is broken in the two ways that the benchmarks tend to hide."""

import pytest
import torch

from benchmarks.headline import TARGETS
from bsde_rl import ActorCritic, solve
from bsde_rl.equations import built_in
from bsde_rl.methods.actor_critic.feature_critic import FeatureCritic
from bsde_rl.problem.problem import Problem
from tests.accuracy.judging import assert_actor_learned, assert_benchmark


@pytest.mark.parametrize("name", [name for name in TARGETS if name != "reaction_diffusion"])  # its driver is 0 at u
def test_with_the_driver_dropped(name, monkeypatch):
    monkeypatch.setattr(Problem, "driver", lambda self, t, x, y, z: torch.zeros_like(y))
    solution = solve(built_in(name)(), model=ActorCritic(budget=4))
    with pytest.raises(AssertionError, match="misses"):
        assert_benchmark(name, solution)


@pytest.mark.parametrize("name", TARGETS)
def test_with_the_actor_frozen_at_zero(name, monkeypatch):
    forward = FeatureCritic.forward
    monkeypatch.setattr(
        FeatureCritic, "forward", lambda *arguments: (found := forward(*arguments))._replace(z=0 * found.z)
    )
    solution = solve(built_in(name)(), model=ActorCritic(iterations=40, budget=2))
    with pytest.raises(AssertionError, match="actor" if solution.value else "No value"):
        assert_actor_learned(solution, 0.03) if solution.value else assert_benchmark(name, solution)
