"""An exception as one message that names the file, and for the user's code the line."""

import os
import sysconfig
import traceback
from collections.abc import Collection
from pathlib import Path

import bsde_rl
from bsde_rl.errors import InputError

PACKAGE = Path(bsde_rl.__file__).parent
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def is_library(filename: str) -> bool:
    """Whether the file is part of Python, of this package or of an installed one."""
    path = Path(filename)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return installed or filename.startswith("<") or any(map(path.is_relative_to, (PACKAGE, _STANDARD_LIBRARY)))


def is_users(filename: str, packages: Collection[str] = ()) -> bool:
    """Whether this is a file of the user's. The named packages are theirs even if installed."""
    named = any(part.removesuffix(".py") in packages for part in Path(filename).parts)
    return (
        os.path.isfile(filename) and not Path(filename).is_relative_to(PACKAGE) and (named or not is_library(filename))
    )


def place_of(error: BaseException, packages: Collection[str] = ()) -> str | None:
    """The last line of the user's code that the error passed through."""
    if isinstance(error, SyntaxError) and error.filename and Path(error.filename).is_file():
        return f"{error.filename}, line {error.lineno}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if is_users(frame.filename, packages)]
    return f"{own[-1].filename}, line {own[-1].lineno}" if own else None


def cause_of(error: BaseException, packages: Collection[str] = ()) -> str:
    place = place_of(error, packages)
    if isinstance(error, InputError):
        cause = str(error)
    elif isinstance(error, OSError) and error.filename:
        cause = f"cannot use {error.filename2 or error.filename}: {error.strerror}"
    else:
        cause = f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"
    return cause if place is None or place in cause else f"{cause} ({place})"
