"""An equation that follows its parameters: assigning one gives the equation that the constructor would have given."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import wraps
from numbers import Integral, Real
from typing import Any, ClassVar, Self

from bsde_rl.errors import MOST_STEPS, InputError, require_count
from bsde_rl.problem.equation import Equation

_PLAIN_TYPES = {bool, int, float, str}


def _plain(value: Any) -> Any:
    """Python numbers, which can be saved, in tuples, which cannot be edited behind the equation's back."""
    if hasattr(value, "tolist"):  # NumPy's and torch's arrays and numbers
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return tuple(value if set(map(type, value)) <= _PLAIN_TYPES else map(_plain, value))
    return float(value) if isinstance(value, Real) and not isinstance(value, Integral) else value


def _recording(post_init: Callable[..., None]) -> Callable[..., None]:
    """Let the outermost `__post_init__` note what it started from, so that it can run again."""

    @wraps(post_init)
    def recorded(self: "Parametric", *arguments: Any) -> None:
        if self._setting_up:
            return post_init(self, *arguments)
        state = vars(self)
        given = {name: state[name] for name in self.__dataclass_fields__ if name in state}
        state.update(_given=given, _arguments=arguments, _setting_up=True)
        try:
            post_init(self, *arguments)
        finally:
            state["_setting_up"] = False

    vars(recorded)["records"] = True
    return recorded


class Parametric(Equation):
    """The base of the built-in equations, which are dataclasses. Each checks and derives what it needs in `_set_up`.

    Assigning a field runs `__post_init__` again, a subclass's included. Attributes are rebound and never changed in
    place, so a shallow copy is independent.
    """

    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]
    _given: dict[str, Any]  # the fields, before any `__post_init__` changed them
    _arguments: tuple[Any, ...]  # of `__post_init__`: a subclass's InitVars
    _derived: frozenset[str] = frozenset()  # what `_set_up` made; empty until it has run
    _setting_up = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not hasattr(cls.__post_init__, "records"):
            cls.__post_init__ = _recording(cls.__post_init__)  # type: ignore[method-assign]

    @_recording
    def __post_init__(self) -> None:
        for item in self._built_in_fields():
            wanted = getattr(type(self), item.name, MISSING)
            default = self.__dataclass_fields__[item.name].default
            if wanted is not default and _plain(wanted) != default and self._given[item.name] == default:
                raise InputError(
                    f"{type(self).__name__}.{item.name} has no effect as a plain class attribute. "
                    "Pass it to the constructor, or annotate it and make the class a dataclass."
                )
        self._derive()

    def _set_up(self) -> None:
        raise NotImplementedError

    def _forget(self) -> None:
        for name in vars(self).pop("_derived", ()):
            del vars(self)[name]

    def _derive(self) -> None:
        self._forget()
        before = set(vars(self))
        require_count("N, the number of time steps,", self.steps, most=MOST_STEPS)
        self._set_up()
        self._derived = frozenset(vars(self)) - before

    @classmethod
    def _built_in_fields(cls) -> tuple[Field[Any], ...]:
        """Without those that a user's subclass adds, which may hold anything."""
        ours = (base for base in cls.__mro__ if base.__module__.startswith(f"{__package__}."))
        return fields(next(filter(is_dataclass, ours)))

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            vars(self).clear()
            vars(self).update(before)
            raise

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._derived:
            remedy = "Assign a parameter instead" + (", or override origin()." if hasattr(self, "origin") else ".")
            raise InputError(f"{type(self).__name__}.{name} follows from the parameters, and cannot be set. {remedy}")
        if name not in self.__dataclass_fields__:
            return super().__setattr__(name, value)
        if any(name == item.name for item in self._built_in_fields()):
            value = _plain(value)
        if not self._derived:
            return super().__setattr__(name, value)
        with self._all_or_nothing():
            if self._setting_up:  # a subclass's `__post_init__`, after ours
                vars(self)[name] = value
                self._derive()
            else:
                self._forget()
                vars(self).update(self._given | {name: value})
                self.__post_init__(*self._arguments)

    def saved_parameters(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self) if item.metadata.get("saved", True)}

    @classmethod
    def from_parameters(cls, parameters: dict[str, Any]) -> Self:
        return cls(**parameters)
