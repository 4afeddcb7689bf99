"""The built-in equations: `from bsde_rl.equations import HJB`. Each loads on first use."""

from importlib import import_module
from typing import Any

from bsde_rl.equations.parameters import BENCHMARKS
from bsde_rl.errors import InputError

_CLASS_NAMES = {name: parameters.__name__ for name, parameters in BENCHMARKS.items()} | {
    "basket": "Basket",
    "autocall": "Autocall",
}


def built_in(name: str) -> Any:
    """The class that `pde=name` selects."""
    return getattr(import_module(f"{__name__}.{name}"), _CLASS_NAMES[name])


def __getattr__(class_name: str) -> Any:
    for name, known in _CLASS_NAMES.items():
        if known == class_name:
            return built_in(name)
    raise AttributeError(f"module {__name__!r} has no attribute {class_name!r}")


def describe(equation: Any) -> dict[str, Any]:
    """Plain data from which `rebuild` makes a built-in equation again. Of any other, only its name."""
    home, _, name = type(equation).__module__.rpartition(".")
    if home != __name__:
        return {"name": type(equation).__name__, "parameters": None}
    return {"name": name, "parameters": equation.saved_parameters()}


def rebuild(name: str, parameters: dict[str, Any] | None) -> Any:
    if parameters is None or name not in _CLASS_NAMES:
        raise InputError(
            f"This solution is for your own equation, {name}, and saved files never name code to run. Give the "
            f"equation: load(folder, equation={name}(...)) in Python, or --source FILE.py:{name} to bsde-eval."
        )
    return built_in(name).from_parameters(parameters)
