"""From the `pde` node of a config to an equation."""

import importlib
import importlib.util
import inspect
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bsde_rl.equations import built_in
from bsde_rl.errors import InputError

if TYPE_CHECKING:
    from bsde_rl.problem.equation import Equation


def input_files(pde: dict[str, Any]) -> list[Path]:
    """The user's files that the equation is made from."""
    names = [str(pde.get("source")).rpartition(":")[0], *(item for item in pde.values() if isinstance(item, str))]
    return [path for name in names if len(name) < 255 and (path := Path(name).expanduser()).is_file()]


def _load_class(source: Any) -> Any:
    home, _, name = str(source).rpartition(":")
    if not home or not name.isidentifier():
        raise InputError(f"The source of your equation must look like my_equation.py:MyEquation, not {source!r}.")
    path = Path(home).expanduser().resolve()
    if path.suffix == ".py" and not path.is_file():
        raise InputError(f"The source file {path} does not exist.")
    # As when Python runs a script, the file may import its neighbours.
    if (folder := str(path.parent)) not in sys.path:
        sys.path.append(folder)
    try:
        if spec := path.suffix == ".py" and importlib.util.spec_from_file_location("bsde_rl_user_equation", path):
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            exec(compile(path.read_bytes(), path, "exec"), vars(module))  # never a stale .pyc of a file just edited
        else:
            module = importlib.import_module(home)
    except Exception as error:
        raise InputError(f"Importing {home} raised {type(error).__name__}: {error}") from error
    if not callable(getattr(module, name, None)):
        raise InputError(f"{home} defines no class {name}.")
    return getattr(module, name)


def build_equation(pde: dict[str, Any], dim: int | None) -> "Equation":
    arguments = dict(pde)
    name = arguments.pop("name")
    if name == "basket":
        for key in ("assets", "correlation"):
            if arguments[key] is None:
                raise InputError("pde=basket needs pde.assets=FILE.csv and pde.correlation=FILE.csv.")
            arguments[key] = Path(str(arguments[key])).expanduser()
        make = built_in(name).from_files
    else:
        make = _load_class(arguments.pop("source")) if name == "custom" else built_in(name)
    for key in {"d", "dim"} & set(inspect.signature(make).parameters):
        if dim is not None and arguments.setdefault(key, dim) != dim:
            raise InputError(f"pde.{key}={arguments[key]} contradicts d={dim}. Set d alone.")
    try:
        equation: Equation = make(**arguments)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Building the equation raised {type(error).__name__}: {error}") from error
    if dim is not None and hasattr(equation, "x0") and len(equation.x0) != dim:
        raise InputError(
            f"d={dim}, but this equation has {len(equation.x0)} coordinates and no argument named dim or d."
        )
    return equation
