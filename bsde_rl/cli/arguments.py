"""The command line, rewritten so that Hydra's grammar takes any path and a user's class takes any argument."""

import os
import re

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

_PATH_KEY = re.compile(r"\w+\.source|model\.network|pde\.(assets|correlation)|hydra\.(run|sweep)\.dir")
_SWEEP_FLAGS = {"-m", "--multirun", "hydra.mode=MULTIRUN"}


def _parse(argument: str) -> Override | None:
    try:
        return OverridesParser.create().parse_overrides([argument])[0]
    except HydraException:
        return None


def _exists(text: str) -> bool:
    """Whether the text is a path on disk, alone or as in FILE.py:Class."""
    return any(os.path.exists(os.path.expanduser(path)) for path in (text, text.rpartition(":")[0]))


def _is_quoted(text: str) -> bool:
    return text.startswith(("'", '"')) and not _exists(text) and _parse(f"key={text}") is not None


def without_interpolation(text: str) -> str:
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _quote(path: str) -> str:
    if _is_quoted(path):
        return path
    text = os.path.expanduser(path)
    return QuotedString(without_interpolation(text) if _exists(path) else text, Quote.single).with_quotes()


def _value(key: str, value: str, sweeping: bool) -> str:
    if not value or _is_quoted(value):
        return value
    one_path = not sweeping or key.startswith("hydra.") or _exists(value) or "${" in value
    paths = [value] if one_path else value.split(",")
    if not _PATH_KEY.fullmatch(key):
        # Any other key holds a path only if there is such a file and Hydra would stumble: a file named 1 is no reason.
        if not all(map(_exists, paths)):
            return value
        parsed = _parse(f"key={value}")
        if parsed is not None and parsed.is_sweep_override() != one_path and "${" not in value:
            return value
    return ",".join(map(_quote, paths))


def for_hydra(arguments: list[str]) -> list[str]:
    sweeping = not _SWEEP_FLAGS.isdisjoint(arguments)
    custom = tuple(f"{found[1]}." for argument in arguments if (found := re.fullmatch(r"(\w+)=custom", argument)))
    rewritten = []
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if equals and not key.startswith(("-", "~")):
            argument = f"{'++' * key.startswith(custom)}{key}={_value(key.lstrip('+'), value, sweeping)}"
        rewritten.append(argument)
    return rewritten


def swept_keys(arguments: list[str]) -> set[str]:
    """The keys that are given several values."""
    overrides = [_parse(argument) for argument in arguments if re.search(r"=.*[,(]", argument)]
    return {override.key_or_group for override in overrides if override and override.is_sweep_override()}
