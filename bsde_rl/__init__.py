"""Solve nonlinear parabolic PDEs in high dimension, with an error bar.

Names load on first use, so that `bsde-solve --help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bsde_rl.errors import InputError, OutsideTrainingWarning
from bsde_rl.methods import ActorCritic, ActorCriticPaper, DeepBSDE, Method, Picard
from bsde_rl.sampling.estimate import Estimate
from bsde_rl.settings import SGD, Adam, Discretization, Soap

if TYPE_CHECKING:
    from bsde_rl.analysis.references import check_exact
    from bsde_rl.api import certify, load, solve
    from bsde_rl.problem.equation import Equation
    from bsde_rl.problem.events import Absorb, Exercise, Jumps, Payment, Reflect, Switch, Update
    from bsde_rl.problem.initial_value import InitialValue
    from bsde_rl.problem.region import Box
    from bsde_rl.solution import Solution

__version__ = "0.1.0"
__all__ = [
    "SGD",
    "Absorb",
    "ActorCritic",
    "ActorCriticPaper",
    "Adam",
    "Box",
    "DeepBSDE",
    "Discretization",
    "Equation",
    "Estimate",
    "Exercise",
    "InitialValue",
    "InputError",
    "Jumps",
    "Method",
    "OutsideTrainingWarning",
    "Payment",
    "Picard",
    "Reflect",
    "Soap",
    "Solution",
    "Switch",
    "Update",
    "certify",
    "check_exact",
    "load",
    "solve",
]

_HOMES = {
    **dict.fromkeys(("Absorb", "Exercise", "Jumps", "Payment", "Reflect", "Switch", "Update"), "problem.events"),
    "Box": "problem.region",
    "Equation": "problem.equation",
    "InitialValue": "problem.initial_value",
    "Solution": "solution",
    "certify": "api",
    "check_exact": "analysis.references",
    "load": "api",
    "solve": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
