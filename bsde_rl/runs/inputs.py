"""The code and data behind a result: this package, and each file of the user's that a run names, imports or opens."""

import hashlib
import importlib
import inspect
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from uuid import uuid4

from bsde_rl import __version__
from bsde_rl.runs.causes import PACKAGE, is_library, is_users

Files = dict[str, str]  # an absolute path, and the digest of its content

_DIGITS = 12  # short enough for a folder's name and a table, and two differ in all but 1 case of 10^14
_SYSTEM_FOLDERS = ("/proc/", "/sys/")  # their files describe the machine, and change from moment to moment


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:_DIGITS]


def file_digest(path: str | Path) -> str:
    """What cannot be read twice, such as a pipe, gets a digest that never comes again."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return uuid4().hex[:_DIGITS]
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]


@cache
def own_code() -> str:
    """The digest of this package, whose version number stays the same while a clone is edited."""
    return digest([__version__, *map(file_digest, sorted(PACKAGE.rglob("[!.]*.py")))])


def contents(files: Files) -> set[tuple[str, str]]:
    """Names and digests without folders, so that a project can move."""
    return {(os.path.basename(path), content) for path, content in files.items()}


def unchanged(recorded: Files, read: Files) -> bool:
    """Whether an earlier run's files are those read so far, and any that it read later are still the same."""
    found = contents(read)
    if not found <= contents(recorded) or any(read.get(path, content) != content for path, content in recorded.items()):
        return False
    later = [path for path, content in recorded.items() if (os.path.basename(path), content) not in found]
    return all(file_digest(path) == recorded[path] for path in later)


def _strings(settings: Any) -> Iterator[str]:
    if isinstance(settings, str):
        yield settings
    elif isinstance(settings, dict | list):
        for item in settings.values() if isinstance(settings, dict) else settings:
            yield from _strings(item)


class FreshLoader(SourceFileLoader):
    """Never runs a .pyc, which Python trusts after an edit of the same length within the same second."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


class Watch:
    """Collects the user's files, each with its digest at the moment of first use."""

    def __init__(self, settings: Any) -> None:
        self.files: Files = {}
        self.imported: set[str] = set()  # top-level names of the user's modules
        self._loaded_before = set(sys.modules)
        self._named: set[str] = set()  # packages named as package.module:Class are the user's even if installed
        self._sources: set[str] = set()
        self._seen: set[str] = set()
        for text in _strings(settings):
            self._add_named(text)

    def _add_named(self, text: str) -> None:
        home, _, name = text.rpartition(":")
        if os.path.exists(path := os.path.expanduser(text)) and not os.path.isdir(path):
            self._add(path)
        elif name.isidentifier() and home.endswith(".py"):
            self._add_source(os.path.realpath(os.path.expanduser(home)))
        elif name.isidentifier():
            self._named.add(home.partition(".")[0])

    def _add(self, path: str) -> None:
        if (path := os.path.abspath(path)) not in self._seen:
            self._seen.add(path)  # first, since taking the digest opens the file too
            self.files[path] = file_digest(path)

    def _add_source(self, filename: str) -> None:
        if os.path.isfile(filename):
            self._sources.add(filename)
            self._add(filename)

    def _user_is_calling(self) -> bool:
        """Whether the user's code led here, other than by importing a library that reads files of its own."""
        frame = inspect.currentframe()
        while frame is not None and not frame.f_code.co_filename.startswith("<frozen importlib"):
            if frame.f_code.co_filename in self._sources:
                return True
            frame = frame.f_back
        return False

    def opened(self, path: str, flags: int) -> None:
        if not self._user_is_calling():
            return
        if flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND):
            self._seen.add(os.path.abspath(path))  # what the run writes is no input
        elif is_users(path, self._named) and not path.startswith(_SYSTEM_FOLDERS):
            self._add(path)

    def executed(self, filename: str) -> None:
        """Covers code that is run from a file without an import."""
        if self._sources and not is_library(filename):
            self._add_source(filename)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """As the first finder in sys.meta_path: take over the user's modules, and leave the rest alone."""
        package = name.partition(".")[0]
        if package in self._loaded_before or not (self._sources or package in self._named):
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        specs = (finder.find_spec(name, path, target) for finder in others)
        spec = next(filter(None, specs), None)
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        if is_library(spec.loader.path) and package not in self._named:
            return None
        self.imported.add(package)
        self._add_source(spec.loader.path)
        spec.loader = FreshLoader(name, spec.loader.path)
        return spec


_watches: list[Watch] = []


@cache
def _listen() -> None:
    """Python cannot remove an audit hook, so one serves the whole process."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _watches and not isinstance(arguments[0], int):
            _watches[-1].opened(os.fsdecode(arguments[0]), arguments[2])
        elif event == "exec" and _watches:
            _watches[-1].executed(getattr(arguments[0], "co_filename", "<string>"))

    sys.addaudithook(hook)


@contextmanager
def watching(settings: Any) -> Iterator[Watch]:
    """Watch one run. Its modules are forgotten afterwards, so that the next run reads them, and their data, again."""
    watch, search_path = Watch(settings), list(sys.path)
    _listen()
    importlib.invalidate_caches()
    _watches.append(watch)
    sys.meta_path.insert(0, watch)
    try:
        yield watch
    finally:
        sys.meta_path.remove(watch)
        _watches.pop()
        sys.path[:] = search_path
        for name in [name for name in sys.modules if name.partition(".")[0] in watch.imported]:
            del sys.modules[name]
