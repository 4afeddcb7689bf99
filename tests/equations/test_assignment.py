import copy
import json
import pickle
from dataclasses import InitVar, dataclass, fields

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bsde_rl import InputError
from bsde_rl.equations import HJB, Barenblatt, DefaultRisk, LinearQuadratic, built_in, describe, rebuild
from bsde_rl.equations.parameters import BENCHMARKS


def answers(equation):
    x = equation.x0[None] + 0.5
    t = x.new_full((1,), 0.01)
    parts = equation.drift(t, x), equation.diffuse(t, x, x), equation.driver(t, x, t, x), equation.terminal(x)
    return [equation.x0.tolist(), equation.horizon, equation.noise_dim, *(part.tolist() for part in parts)]


@pytest.mark.parametrize("name", BENCHMARKS)
def test_assigning_any_field_gives_what_the_constructor_gives(name):
    make = built_in(name)
    for item in fields(make):
        value = 3 if item.type is int else 1.1 * item.default
        equation = make()
        setattr(equation, item.name, value)
        assert answers(equation) == answers(make(**{item.name: value}))
        assert describe(equation) == describe(make(**{item.name: value}))


@given(st.lists(st.tuples(st.sampled_from(["dim", "steps", "spot", "horizon", "low_value"]), st.integers(-40, 90))))
def test_after_any_assignments_only_the_valid_ones_count(changes):
    equation, accepted = DefaultRisk(), {}
    for name, value in changes:
        try:
            DefaultRisk(**accepted | {name: value})
        except InputError:
            with pytest.raises(InputError):
                setattr(equation, name, value)
        else:
            setattr(equation, name, value)
            accepted[name] = value
    assert answers(equation) == answers(DefaultRisk(**accepted))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda item: pickle.loads(pickle.dumps(item))])
def test_a_copy_follows_its_own_fields(duplicate):
    original = LinearQuadratic(dim=2)
    twin = duplicate(original)
    twin.start = 3
    original.dim = 1
    assert (twin.x0.tolist(), original.x0.tolist()) == ([3, 3], [1])


@pytest.mark.parametrize("name", ["x0", "noise_dim", "growth"])
def test_what_is_derived_cannot_be_assigned(name):
    with pytest.raises(InputError, match="follows from the parameters"):
        setattr(Barenblatt(), name, 1)


def test_a_dataclass_subclass_is_set_up_again_from_what_was_given():
    @dataclass(eq=False)
    class Scaled(LinearQuadratic):
        shift: torch.Tensor = None
        factor: InitVar[float] = 2.0

        def __post_init__(self, factor):
            super().__post_init__()
            self.start *= factor
            self.target = self.x0 + self.shift

    equation = Scaled(dim=1, shift=torch.ones(1), factor=3)
    equation.dim = 2
    assert equation.target.tolist() == [4, 4]
    equation.shift = torch.zeros(2)
    with pytest.raises(RuntimeError):
        equation.dim = 5
    assert (equation.dim, equation.target.tolist()) == (2, [3, 3])


def test_a_subclass_with_its_own_constructor():
    class Far(LinearQuadratic):
        def __init__(self, distance):
            self.label = "far"
            super().__init__(dim=1)
            self.start = distance

    equation = Far(4)
    equation.dim = 2
    assert (equation.label, equation.x0.tolist()) == ("far", [4, 4])


def test_a_class_attribute_that_would_be_ignored_is_refused():
    class Averse(HJB):
        lam = 5.0

    with pytest.raises(InputError, match=r"Averse\.lam has no effect"):
        Averse()


def test_numpy_and_torch_numbers_are_saved():
    equation = LinearQuadratic(dim=np.int64(2), steps=torch.tensor(5), lam=np.float32(0.3), horizon=np.array(0.5))
    equation.start = torch.tensor(1.5)
    assert answers(rebuild(**json.loads(json.dumps(describe(equation))))) == answers(equation)
