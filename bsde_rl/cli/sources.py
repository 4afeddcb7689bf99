"""From a node of the config to an object: a built-in equation, or any class of the user's."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from bsde_rl.equations import built_in
from bsde_rl.errors import InputError
from bsde_rl.methods import ActorCritic, Method
from bsde_rl.runs.causes import PACKAGE, cause_of, is_users, place_of
from bsde_rl.runs.inputs import FreshLoader, digest

if TYPE_CHECKING:
    from bsde_rl.problem.equation import Equation


def _run_file(path: Path) -> ModuleType:
    loader = FreshLoader(f"bsde_rl_user_{digest(path)}", str(path))
    spec = importlib.util.spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[loader.name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def load_class(source: Any, noun: str) -> Any:
    """What FILE.py:Class or package.module:Class names. `noun` says what it is for, such as "equation"."""
    home, _, name = str(source).rpartition(":")
    if not home or not name.isidentifier():
        raise InputError(f"The source of your {noun} must look like my_{noun}.py:My{noun.title()}, not {source!r}.")
    is_file, path = home.endswith(".py"), Path(os.path.realpath(os.path.expanduser(home)))
    if is_file and not os.path.isfile(path):
        raise InputError(f"The source file {path} does not exist.")
    # As when Python runs a script, the file may import its neighbours.
    if (folder := str(path.parent) if is_file else os.getcwd()) not in sys.path:
        sys.path.append(folder)
    try:
        module = _run_file(path) if is_file else importlib.import_module(home)
    except (Exception, SystemExit) as error:
        raise InputError(f"Importing {home} failed: {cause_of(error, [home.partition('.')[0]])}") from error
    if not callable(getattr(module, name, None)):
        raise InputError(f"{home} defines no class {name}.")
    return getattr(module, name)


def construct(make: Callable[..., Any], arguments: dict[str, Any], noun: str) -> Any:
    """Call a constructor, and report its failure with the user's file and line."""
    try:
        return make(**arguments)
    except (Exception, SystemExit) as error:
        packages = {str(getattr(make, "__module__", "")).partition(".")[0]} - {PACKAGE.name}
        place, cause = place_of(error, packages), cause_of(error, packages)
        if isinstance(error, InputError) and place is None:
            raise
        code = getattr(make.__init__ if isinstance(make, type) else make, "__code__", None)  # type: ignore[misc]
        if place is None and code is not None and is_users(code.co_filename, packages):  # the call itself was wrong
            cause += f" ({code.co_filename}, line {code.co_firstlineno})"
        raise InputError(f"Building the {noun} failed: {cause}") from error


def _built_in_maker(name: str, arguments: dict[str, Any]) -> Any:
    """The class, or its `from_files`, whose required arguments are paths and are made so here."""
    kind = built_in(name)
    if not hasattr(kind, "from_files"):
        return kind
    parameters = inspect.signature(kind.from_files).parameters.values()
    keys = [item.name for item in parameters if item.default is item.empty and item.kind is not item.VAR_KEYWORD]
    if any(arguments.get(key) is None for key in keys):
        raise InputError(f"pde={name} needs {' and '.join(f'pde.{key}=FILE.csv' for key in keys)}.")
    arguments |= {key: Path(os.path.expanduser(str(arguments[key]))) for key in keys}
    return kind.from_files


def build_equation(pde: dict[str, Any], dim: int | None) -> "Equation":
    arguments = dict(pde)
    name = arguments.pop("name")
    make = load_class(arguments.pop("source"), "equation") if name == "custom" else _built_in_maker(name, arguments)
    for key in {"d", "dim"} & set(inspect.signature(make).parameters):
        if dim is not None and arguments.setdefault(key, dim) != dim:
            raise InputError(f"pde.{key}={arguments[key]} contradicts d={dim}. Set d alone.")
    equation: Equation = construct(make, arguments, "equation")
    if dim is not None and hasattr(equation, "x0") and len(equation.x0) != dim:
        raise InputError(
            f"d={dim}, but this equation has {len(equation.x0)} coordinates and no argument named dim or d."
        )
    return equation


def build_method(model: Method | dict[str, Any]) -> Method:
    """A user's whole method from a plain node, or one of ours with any network that it names."""
    if isinstance(model, ActorCritic) and model.network is not None:
        return replace(model, network=load_class(model.network, "network"))
    if isinstance(model, Method):
        return model
    arguments = {key: item for key, item in model.items() if key not in ("name", "source")}
    method = construct(load_class(model["source"], "method"), arguments, "method")
    if not isinstance(method, Method):
        raise InputError(f"{model['source']} must be a subclass of bsde_rl.Method.")
    return method
