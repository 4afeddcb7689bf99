"""The caller's torch state never changes an answer, and is as it was afterwards."""

import copy
import pickle
from contextlib import contextmanager, nullcontext

import pytest
import torch

from benchmarks.formula import Formula
from bsde_rl import ActorCritic, certify, check_exact, load, solve
from bsde_rl.analysis.control import closed_loop, feedback
from bsde_rl.analysis.hedging import hedge
from bsde_rl.analysis.z_error import z_error
from bsde_rl.equations import Basket, LinearQuadratic

pytestmark = pytest.mark.filterwarnings("ignore::bsde_rl.OutsideTrainingWarning")
QUICK = {"tolerance": 5e-2, "model": ActorCritic(iterations=10), "steps": 4}
POINTS = torch.tensor([[101.0, 93.0]], dtype=torch.float64)


def basket():
    market = {"spots": [100.0, 90.0], "volatilities": [0.2, 0.3], "weights": [0.5, 0.5], "dividends": [0.0, 0.0]}
    return Basket(tickers=["A", "B"], correlation=[[1, 0.5], [0.5, 1]], average="geometric", **market)


@contextmanager
def setting(read, write, value):
    before = read()
    write(value)
    try:
        yield
        assert read() == value
    finally:
        write(before)


STATES = {
    "inference": torch.inference_mode,
    "no_grad": torch.no_grad,
    "autocast": lambda: torch.autocast("cpu"),
    "anomaly": lambda: torch.autograd.set_detect_anomaly(True),
    "products": lambda: setting(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "medium"),
    "float64": lambda: setting(torch.get_default_dtype, torch.set_default_dtype, torch.float64),
    "device": lambda: torch.device("meta"),
}


def every_entry(folder, state):
    control, option = LinearQuadratic(dim=2), basket()
    with state():
        if state is torch.inference_mode:  # its constants are then tensors that autograd refuses
            option = basket()
        x, steered = POINTS.clone(), solve(control, **QUICK)
        solve(option, **QUICK).save(folder)
        priced = load(folder)
        found = [
            [priced.value, steered.value, priced.refine(x[0]).value, steered.refine(x[0] / 100).value],
            [priced.u(0.5, x), priced.z(0.5, x), priced.gradient(0.5, x), priced.refine_gradient(x[0], paths=128)[0]],
            [feedback(steered, 0.1, x / 100), closed_loop(steered, 16, 4).cost.mean, hedge(priced, 16, 2).shares],
            [z_error(priced), certify(control, control.exact, tolerance=0.05).value, check_exact(option) is None],
        ]
    return torch.cat([torch.as_tensor(item).double().flatten() for items in found for item in items])


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return every_entry(tmp_path_factory.mktemp("plain"), nullcontext)


@pytest.mark.parametrize("state", STATES)
def test_every_entry_gives_the_same_digits(tmp_path, plain, state):
    assert plain.all()
    assert torch.equal(every_entry(tmp_path, STATES[state]), plain)


@pytest.mark.parametrize("backend", [torch.backends, torch.backends.mkldnn.matmul, torch.backends.cuda.matmul])
def test_products_are_exact_inside_however_they_were_reduced(backend):
    seen, products = set(), (torch.backends.mkldnn.matmul, torch.backends.cuda.matmul)

    def terminal(x):
        seen.update(product.fp32_precision for product in products)
        return x[:, 0]

    torch.set_float32_matmul_precision("highest")
    for product in products:
        product.fp32_precision = "none"
    with setting(lambda: backend.fp32_precision, lambda value: setattr(backend, "fp32_precision", value), "tf32"):
        solve(Formula([1.0], 1.0, terminal=terminal), **QUICK)
    assert seen == {"ieee"}
    assert {product.fp32_precision for product in products} == {"none"}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda solution: pickle.loads(pickle.dumps(solution))])
def test_a_copied_solution_holds_no_stale_constants(duplicate):
    solution = solve(basket(), **QUICK)
    expected, twin = solution.refine(POINTS[0]), duplicate(solution)
    assert not twin.problem.constants._copies
    assert twin.refine(POINTS[0]) == expected
