"""What the solvers rely on is checked: the exact step, the structure of sigma, the device and the memory."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.formula import Formula
from bsde_rl import ActorCritic, Box, Discretization, InputError, load, solve
from bsde_rl.checks import machine
from bsde_rl.checks.prepare import bind, check, prepare
from bsde_rl.equations import HJB, Barenblatt
from bsde_rl.problem.problem import Structure

QUICK = {"tolerance": 5e-2, "model": ActorCritic(iterations=10), "steps": 4}


class Calm:
    def diffuse(self, t, x, dw):
        return 0.1 * x * dw


def assigned():
    equation = Barenblatt(dim=2)
    equation.diffuse = Calm().diffuse
    return equation


@pytest.mark.parametrize("make", [lambda: type("Mixed", (Calm, Barenblatt), {})(dim=2), assigned])
def test_new_dynamics_outdate_an_inherited_exact_step(make):
    solution = solve(make(), tolerance=3e-3)
    assert solution.value == pytest.approx(1.25 * math.exp(-0.05 + 0.025 + 0.01), rel=3e-3)


def lognormal(dim, exact_step, volatility=0.2):
    return Formula(
        [100.0] * dim,
        1.0,
        diffuse=lambda t, x, dw: volatility * x * dw,
        terminal=lambda x: x.mean(1),
        exact_step=exact_step,
    )


@given(st.sampled_from([1, 3, 600]), st.floats(0.005, 2))
def test_a_lognormal_step_needs_its_ito_term(dim, volatility):
    def step(ito):
        return lambda t, x, dt, dw: x * (volatility * dw - ito * volatility**2 * dt[:, None]).exp()

    assert prepare(lognormal(dim, step(0.5), volatility), Discretization()).steps_exactly
    with pytest.raises(InputError, match=r"exact_step disagrees .* Itô"):
        prepare(lognormal(dim, step(0.0), volatility), Discretization())


@pytest.mark.parametrize(
    "step",
    [
        lambda t, x, dt, dw: x * (0.21 * dw - 0.21**2 / 2 * dt[:, None]).exp(),
        lambda t, x, dt, dw: x * (-0.2 * dw - 0.02 * dt[:, None]).exp(),
        lambda t, x, dt, dw: x * (0.2 * dw.flip(1) - 0.02 * dt[:, None]).exp(),
        lambda t, x, dt, dw: x * (0.2 * dw - (0.02 * dt * (t < 0.7))[:, None]).exp(),
        lambda t, x, dt, dw: x * (0.2 * dw + 0.02 * dt[:, None] * (x > 130) - 0.02 * dt[:, None]).exp(),
    ],
)
def test_other_wrong_steps_are_refused(step):
    with pytest.raises(InputError, match="exact_step disagrees"):
        prepare(lognormal(2, step), Discretization())


def test_an_exact_step_is_part_of_the_fingerprint(tmp_path):
    solve(lognormal(1, lambda t, x, dt, dw: x * (0.2 * dw - 0.02 * dt[:, None]).exp()), **QUICK).save(tmp_path)
    with pytest.raises(InputError, match="exact_step differs"):
        load(tmp_path, lognormal(1, lambda t, x, dt, dw: x * (1 + 0.2 * dw)))


def turning(edge, **methods):
    """sigma is the identity near 0, and a rotation by 45 degrees beyond the edge."""

    def diffuse(t, x, dw):
        turned = torch.stack([dw[:, 0] - dw[:, 1], dw[:, 0] + dw[:, 1]], 1) / math.sqrt(2)
        return torch.where(x[:, :1].abs() > edge, turned, dw)

    return Formula([0.0, 0.0], 0.1, diffuse=diffuse, terminal=lambda x: x.sum(1), **methods)


@pytest.mark.parametrize(
    ("equation", "region", "structure"),
    [
        (HJB(dim=3), None, Structure(True, True, True)),
        (Barenblatt(dim=3), None, Structure(True, False, True, True, True)),
        (
            Formula([1.0, 1.0], 1.0, diffuse=lambda t, x, dw: x.flip(1).cos() * dw, terminal=lambda x: x[:, 0]),
            None,
            Structure(True),
        ),
        (turning(1.0), None, Structure()),
        (turning(50.0), None, Structure(True, True, True)),
        (turning(50.0), Box(-60, 60), Structure()),
    ],
)
def test_structure_is_tested_wherever_paths_may_go(equation, region, structure):
    assert check(bind(equation, Discretization(), "cpu"), region and region.in_dimension(2)).structure == structure


@pytest.mark.filterwarnings("ignore::bsde_rl.OutsideTrainingWarning")
def test_structure_is_never_trusted_beyond_where_it_was_tested():
    solution = solve(turning(50.0, driver=lambda t, x, y, z: 10 * z[:, 1]), **QUICK)
    far = torch.tensor([[60.0, 0.0]], dtype=torch.float64)
    assert solution.z(0.1, far)[0].tolist() == pytest.approx([math.sqrt(2), 0], abs=1e-9)
    refined = solution.refine(far[0], tolerance=3e-3)
    assert abs(refined.value - 60) <= 2 * refined.error < 0.5  # 61.4, were sigma taken for diagonal


def test_a_policy_that_leaves_the_scouted_ground_is_checked_too():
    solution = solve(turning(8.0, driver=lambda t, x, y, z: 200 * z[:, 0]), **QUICK)
    assert not solution.problem.structure.diagonal


def test_auto_keeps_to_the_cpu_for_a_small_job_or_a_card_that_fails_its_trial(monkeypatch):
    problem, asked = prepare(HJB(dim=2), Discretization()), []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert machine.works_on(problem, torch.device("cpu"))
    assert not machine.works_on(problem, torch.device("meta"))
    monkeypatch.setattr(machine, "memory_limit", lambda device: 100)
    for works, numbers, needed, expected in (
        (1, 2**16, 1, "cpu"),
        (0, 2**22, 1, "cpu"),
        (1, 2**22, 999, "cpu"),
        (1, 2**22, 1, "cuda"),
    ):
        monkeypatch.setattr(machine, "works_on", lambda *_, works=works: asked.append(1) or works)
        assert machine.faster_device(problem, numbers, needed).type == expected
    assert len(asked) == 3


def test_a_device_that_gives_other_numbers_fails_its_trial():
    equation, calls = HJB(dim=2), []
    problem = prepare(equation, Discretization())
    equation.driver = lambda t, x, y, z: calls.append(1) or y * (1 + 1e-3 * len(calls))
    assert not machine.works_on(problem, torch.device("cpu"))


@pytest.mark.parametrize(
    ("groups", "file", "variables"),
    [
        ("0::/job/step", "job/memory.max", {}),
        ("0::/", "memory.max", {}),
        ("5:cpu,cpuacct:/x\n4:memory:/docker/1", "memory/memory.limit_in_bytes", {}),
        ("0::/", "other", {"SLURM_MEM_PER_NODE": "500"}),
        ("0::/", "other", {"SLURM_MEM_PER_CPU": "250", "SLURM_CPUS_ON_NODE": "2"}),
    ],
)
def test_the_memory_check_heeds_containers_and_slurm(tmp_path, monkeypatch, groups, file, variables):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(f"{500 * 2**20}\n")
    (tmp_path / "own").write_text(groups)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    for name, text in variables.items():
        monkeypatch.setenv(name, text)
    never = Formula([0.0] * 1000, 1.0, diffuse=lambda *_: pytest.fail("a job too large was probed"))
    with pytest.raises(InputError, match=r"but 0\.5 GB may be used"):
        solve(never, steps=100)
