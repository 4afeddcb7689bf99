from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bsde_rl import ActorCritic
from bsde_rl.methods.actor_critic.planner import MIXED, Evidence, first_stage, next_stage, summed_stage
from bsde_rl.problem.cost import Cost

FIRST = first_stage(ActorCritic(), steps=20, dim=100, dense=False, steers=False, region=False, cpu=True)
CONTENT = Evidence(
    Cost(7e-4, 1.3e-6),
    0.5,
    0.1,
    8,
    8,
    False,
    False,
    training_work=1.0,
    estimating_work=0.2,
    looking_work=0.2,
    budget=100,
)


@pytest.mark.parametrize(
    ("stage", "evidence", "expected"),
    [
        ({}, {}, None),
        ({}, {"sampling_work": 30}, {"iterations": 480, "steps": 20, "width": 32}),
        ({}, {"sampling_work": 8, "stalled": True}, None),
        ({}, {"shortfall": 2}, {"index": 1, "steps": 20, "batch": 64, "dense": False}),
        ({}, {"shortfall": 2, "resolving_steps": 64}, {"steps": 40, "batch": 40}),
        ({}, {"shortfall": 9, "resolving_steps": 64}, {"steps": 80}),
        ({}, {"shortfall": 2, "steers": True}, {"steered": MIXED}),
        ({"index": 1}, {"shortfall": 9}, {"width": 64, "dense": True}),
        ({"iterations": 1200}, {"shortfall": 9, "training_work": 9}, {"batch": 128}),
        ({"setbacks": 1}, {"shortfall": 2}, {"index": 11, "setbacks": 0, "steps": 40}),
        ({"summed": True}, {"shortfall": 2}, {"summed": True}),
        ({"setbacks": 2}, {"shortfall": 2}, None),
        ({}, {"shortfall": 2, "training_work": 69.9}, None),
    ],
)
def test_the_next_stage(stage, evidence, expected):
    following = next_stage(replace(FIRST, **stage), replace(CONTENT, **evidence))
    assert (following and {name: getattr(following, name) for name in expected}) == expected


@given(st.floats(0, 1e6), st.floats(0, 1e6), st.floats(0.5, 1000), st.floats(0, 1))
def test_no_stage_overruns_the_budget(shortfall, sampling_work, budget, spent):
    evidence = replace(
        CONTENT, shortfall=shortfall, sampling_work=sampling_work, budget=budget, training_work=spent * budget
    )
    following = next_stage(FIRST, evidence)
    assert following is None or following.work(evidence.cost) <= (1 - spent) * budget


def test_a_better_table_is_trained_more_gently():
    good, poor, useless = (summed_stage(ActorCritic(), FIRST, FIRST, loss).learning_rate for loss in (0.01, 0.1, 9))
    assert good < poor < useless == FIRST.learning_rate


def test_a_huge_problem_gets_a_smaller_batch_on_a_cpu_only():
    batches = [first_stage(ActorCritic(), 20, 10_000, False, False, False, cpu).batch for cpu in (True, False)]
    assert batches == [16, 64]
