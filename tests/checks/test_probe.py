import numpy as np
import pytest
import torch

from benchmarks.formula import Formula
from bsde_rl import Discretization, Equation, InputError, solve
from bsde_rl.checks.prepare import prepare


def equation(**methods):
    return Formula([1.0, 2.0, 3.0], 1.0, **{"terminal": lambda x: x.square().sum(1)} | methods)


def in_place(t, x, dw):
    dw *= 2
    return dw


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"terminal": lambda x: x.sum(1, keepdim=True)}, r"terminal returned shape \(61, 1\)"),
        ({"driver": lambda t, x, y, z: 0.0}, "driver returned a float"),
        ({"drift": lambda t, x: t * x}, "drift raised RuntimeError"),
        ({"terminal": lambda x: (-x.sum(1)).log()}, "terminal returned NaN"),
        ({"diffuse": lambda t, x, dw: x.sqrt() * dw}, "clamp the argument"),
        ({"diffuse": lambda t, x, dw: dw * dw}, "diffuse is not linear in dw"),
        ({"diffuse": lambda t, x, dw: dw + 1}, "diffuse is not linear in dw"),
        ({"diffuse": in_place}, "diffuse changes an argument in place"),
        ({"diffuse": lambda t, x, dw: dw.detach()}, "diffuse depends on dw"),
        ({"driver": lambda t, x, y, z: y - y.mean()}, "driver mixes rows"),
        ({"driver": lambda t, x, y, z: y * t[0]}, "driver mixes rows"),
        ({"terminal": lambda x: x[:, 0] + torch.rand(len(x))}, "terminal mixes rows of the batch, or is random"),
        ({"driver": lambda t, x, y, z: torch.from_numpy(np.sin(y.numpy()))}, "driver .*\n.*autograd"),
        ({"driver": lambda t, x, y, z: torch.from_numpy(np.sin(y.detach().numpy()))}, "driver depends on y"),
        ({"driver": lambda t, x, y, z: y + z.detach().square().sum(1)}, "driver depends on z"),
    ],
)
def test_a_faulty_function_is_named_before_training(methods, message):
    events = []
    with pytest.raises(InputError, match=message):
        solve(equation(**methods), observer=events.append)
    assert not events


@pytest.mark.parametrize(
    "methods",
    [
        {"terminal": lambda x: x[:, 0] > 1},
        {"terminal": lambda x: torch.ones(len(x))},
        {"terminal": lambda x: (x[:, 0] > 1).float() * x[:, 1]},
        {"driver": lambda t, x, y, z: z.abs().amax(1) + y.relu()},
        {"driver": lambda t, x, y, z: -y * y.log()},
        {"diffuse": lambda t, x, dw: torch.zeros_like(x)},
    ],
)
def test_rough_but_valid_functions_pass(methods):
    assert prepare(equation(**methods), Discretization(), "cpu").dim == 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_constants_of_either_float_type_work_and_stay_as_they_were(dtype):
    sigma = torch.tensor([[1.0, 0.5], [0.0, 1.0], [2.0, 0.0]], dtype=dtype)

    def diffuse(t, x, dw):
        result = torch.zeros(len(x), 3, dtype=dtype)
        result[:] = dw @ sigma.T
        return result

    solution = solve(Formula([1, 2, 3], 1.0, 2, diffuse=diffuse, terminal=lambda x: x.square().sum(1)))
    assert solution.value == pytest.approx(14 + 6.25, rel=1e-3)
    assert sigma.dtype == dtype


def test_missing_pieces_are_named():
    class Forgetful(Equation):
        def __init__(self):
            pass

    with pytest.raises(InputError, match=r"must call super\(\).__init__"):
        solve(Forgetful())
    with pytest.raises(InputError, match="define diffuse"):
        solve(Equation([0.0], 1.0))
    with pytest.raises(InputError, match="instance"):
        solve(Forgetful)
