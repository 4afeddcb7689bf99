"""Events behind `solve` and `Solution`, at loose tolerances."""

import copy
import math
from dataclasses import replace

import pytest
import torch

from benchmarks.event_cases import EVENT_CASES, call, evenly, exercisable, market, put
from benchmarks.formula import Formula
from benchmarks.lattice import brownian
from bsde_rl import Absorb, ActorCritic, Box, Exercise, InitialValue, InputError, Payment, Update, certify, load, solve
from bsde_rl.analysis.endings import endings
from bsde_rl.methods.actor_critic.gap import gap_sample
from bsde_rl.methods.actor_critic.sampler import NewtonSampler
from bsde_rl.noise import Noise
from bsde_rl.sampling.estimator import Opening

pytestmark = pytest.mark.filterwarnings("ignore::bsde_rl.OutsideTrainingWarning")
QUICK = ActorCritic(iterations=60)
DATES = evenly(4, 1)


def put_value(spot, t=0.0):
    line = brownian(0.04, 0.2, 0.06, 1.0)
    payoff = (40 - spot * math.e**line.x).clip(0)
    return line.value(payoff, 1 - t, [date - t for date in DATES if date >= t], lambda t, u: u.clip(payoff))


def bermudan(**changes):
    return exercisable(put(40), DATES, None, **{"rate": 0.06, "volatility": 0.2, "spot": 36.0} | changes)


def assert_holds(estimate, truth):
    assert estimate.status == "ok", estimate.message
    assert abs(estimate.value - truth) <= 1.5 * estimate.error + 1e-9, (estimate.value, estimate.error, truth)


@pytest.fixture(scope="module")
def solved():
    return solve(bermudan(), tolerance=5e-3, model=QUICK)


def test_a_bermudan_is_bracketed_and_returns_its_rule(solved):
    assert_holds(solved, put_value(36))
    assert solved.error_sources["stopping"] >= 0
    x = torch.tensor([[30.0], [39.0], [45.0]])
    assert solved.stops(0.5, x).tolist() == [True, False, False]
    assert not solved.stops(0.6, x).any()
    assert solved.u(torch.tensor(0.5), x)[0] == 10
    assert solved.gradient(0.5, x)[0] == -1
    found = endings(solved, paths=4000)
    assert found.times.tolist() == DATES
    assert found.chances.sum() + found.matures == pytest.approx(1)
    assert 0.2 < found.chances[0] < 0.5


def test_refining_includes_the_events_of_its_own_time(solved):
    assert_holds(solved.refine([38.0], t=0.4), put_value(38, 0.4))
    stopped = solved.refine([30.0], t=0.5)
    assert (stopped.value, stopped.error) == (10, 0)
    gradient, error = solved.refine_gradient([36.0], paths=2**12)
    assert abs(gradient - (put_value(36.1) - put_value(35.9)) / 0.2) < 2 * error + 0.01


def test_saving_keeps_the_rule_and_knows_the_events(solved, tmp_path):
    solved.save(tmp_path)
    x, again = torch.linspace(28, 44, 30)[:, None], load(tmp_path, bermudan())
    assert torch.equal(again.stops(0.75, x), solved.stops(0.75, x))
    assert torch.equal(again.u(0.3, x), solved.u(0.3, x))
    for events, words in (([], "list of events"), ([Exercise(lambda t, x: put(40)(x), [0.5, 1])], "dates")):
        with pytest.raises(InputError, match=words):
            load(tmp_path, market(put(40), events, None, rate=0.06, volatility=0.2, spot=36.0))


@pytest.mark.parametrize("shift", [-0.6, 0.6])
def test_the_gap_covers_what_a_poor_rule_loses(solved, shift):
    critic = copy.deepcopy(solved.trained.critic)
    differentiate = critic.differentiate
    critic.differentiate = lambda t, x: ((found := differentiate(t, x))[0] + shift, *found[1:])
    sampler, noise = NewtonSampler(critic, 0.0, critic.problem.x0, 4, None, False), Noise(critic.problem.device, 0)
    lost = put_value(36) - sampler.sample(8, False, 8000, noise).value.mean()
    gap = gap_sample(sampler, 12, 0.02, noise)[0]
    assert 0.03 < lost < gap.mean() + 2 * gap.std() / len(gap) ** 0.5 < 10 * lost


@pytest.mark.parametrize(
    ("offer", "expected"), [(-math.inf, (5, 1)), (4.0, (5, 1)), (5.0, (5.5, 0.5)), (6.0, (6, 0)), (9.0, (9, 0))]
)
def test_an_offer_at_the_start_cuts_the_interval(offer, expected):
    assert Opening(1.0, 1.0, offer).interval(4.0, 1.0) == expected


def test_events_at_the_start_and_at_the_end():
    events = [Payment(2, [0, 1]), Update(lambda t, x: x + 3, [0, 1]), Payment(lambda t, x: x[:, 0], [0])]
    solution = solve(Formula([1.0], 1.0, events=events, terminal=lambda x: x[:, 0] ** 2), tolerance=1e-2, model=QUICK)
    assert_holds(solution, 2 + 4 + 2 + 7**2 + 1)
    assert solution.network_value == pytest.approx(58, rel=0.03)
    assert solution.u(1.0, [[1.0]]) == 18


def test_exercise_at_once_is_an_answer():
    deep = exercisable(put(40), [0, 0.5, 1], None, rate=0.06, volatility=0.2, spot=25.0)
    solution = solve(deep, model=QUICK)
    assert (solution.status, solution.value, solution.error) == ("ok", 15, 0)
    assert solution.stops(0, [[25.0]])


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    options = {"tolerance": 1e-2, "model": replace(QUICK, iterations=30), "checkpoint": tmp_path / "state"}
    first = solve(EVENT_CASES["american_put"](), keep_checkpoint=True, **options)
    assert_holds(first, 4.486674)
    assert first.stops(0.37, [[28.0], [39.0]]).tolist() == [True, False]
    assert solve(EVENT_CASES["american_put"](), **options).estimate == first.estimate


def test_a_region_with_a_barrier():
    equation = market(call(100), [Absorb(lambda t, x: x[:, 0] - 90, 1)], None, rate=0.05, volatility=0.2)
    solution = solve(equation, region=Box(80, 120), tolerance=3e-2, model=QUICK)
    assert solution.status == "ok", solution.message
    assert solution.u(0, [[85.0]]) == 1
    assert solution.refine([85.0]).value == 1
    assert solution.u(0, [[110.0]]).item() == pytest.approx(solution.refine([110.0], tolerance=5e-3).value, rel=0.03)


def test_a_stationary_problem_ignores_time(tmp_path):
    solution = solve(EVENT_CASES["exit_time_2"](), tolerance=3e-2, model=QUICK)
    assert_holds(solution, 0.375)
    solution.save(tmp_path)
    again, x = load(tmp_path, EVENT_CASES["exit_time_2"]()), [[0.0, 0.3]]
    assert again.u(123.0, x) == solution.u(0, x) == pytest.approx(0.455, rel=0.1)
    assert_holds(again.refine(x[0], tolerance=5e-2), 0.455)


def test_certify_with_a_discount_and_no_horizon():
    reverting = Formula([1.0], math.inf, drift=lambda t, x: -x, driver=lambda t, x, y, z: x[:, 0] ** 2 - y)
    assert_holds(certify(reverting, lambda t, x: 0.3 * x[:, 0] ** 2 + 0.3, tolerance=1e-2), 2 / 3)


def test_a_boundary_of_an_initial_value_problem_gets_forward_time():
    class Rod(InitialValue):
        def initial(self, x):
            return x[:, 0] ** 2

    ends = Absorb(lambda t, x: 1 - x[:, 0] ** 2, lambda t, x: 1 + 2 * t)
    assert_holds(solve(Rod([0.5], 0.5, events=[ends]), tolerance=1e-2, model=QUICK), 1.25)


@pytest.mark.parametrize("payoff", [lambda x: (x[:, 0] > 1).to(x), lambda x: x[:, 0].clamp(0, 1)])
def test_exercise_at_a_jump_or_a_cap_is_still_bracketed(payoff):
    """It is best to stop on touching 1, which dates miss by the root of their spacing."""
    x = torch.linspace(-6, 1, 7001, dtype=torch.float64)
    untouched = ((-(x**2) / 2).exp() - (-((2 - x) ** 2) / 2).exp()) / math.sqrt(2 * math.pi)
    truth = 1 - torch.trapezoid((1 - payoff(x[:, None])) * untouched, x)
    equation = Formula([0.0], 1.0, terminal=payoff, events=[Exercise(lambda t, x: payoff(x))])
    solution = solve(equation, tolerance=0.3, model=ActorCritic(iterations=30))
    assert solution.lower < truth < solution.upper < 1.5 * solution.lower
