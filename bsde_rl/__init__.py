"""Solve nonlinear parabolic PDEs in high dimension, with an error bar.

Names load on first use, so that `bsde-solve --help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bsde_rl.errors import InputError, OutsideTrainingWarning
from bsde_rl.settings import SGD, ActorCritic, ActorCriticPaper, Adam, DeepBSDE, Discretization, Soap

if TYPE_CHECKING:
    from bsde_rl.core.equation import Equation
    from bsde_rl.core.region import Box
    from bsde_rl.solution import Solution, load
    from bsde_rl.solving import solve

__version__ = "0.1.0"
__all__ = [
    "SGD",
    "ActorCritic",
    "ActorCriticPaper",
    "Adam",
    "Box",
    "DeepBSDE",
    "Discretization",
    "Equation",
    "InputError",
    "OutsideTrainingWarning",
    "Soap",
    "Solution",
    "load",
    "solve",
]

_HOMES = {
    "Box": "core.region",
    "Equation": "core.equation",
    "Solution": "solution",
    "load": "solution",
    "solve": "solving",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
