"""A composed config: what identifies it, and the call to `solve` that it stands for."""

import gc
import math
import re
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from bsde_rl.cli.arguments import without_interpolation
from bsde_rl.cli.schema import KEYS
from bsde_rl.cli.sources import build_equation, build_method
from bsde_rl.errors import InputError, require_count
from bsde_rl.history import Observer
from bsde_rl.methods import ActorCritic
from bsde_rl.runs.inputs import digest, own_code
from bsde_rl.runs.record import FORMAT, Record

if TYPE_CHECKING:
    from bsde_rl.solution import Solution

_GROUPS = ("model", "optimizer", "discretization")
_MOST_THREADS = 1024  # more cores than any one machine has


def _cell(item: Any) -> Any:
    """As a table can hold it."""
    fits = item is None or isinstance(item, str | int) or (isinstance(item, float) and math.isfinite(item))
    return item if fits else str(item)


def _literal(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _literal(part) for key, part in item.items()}
    if isinstance(item, list):
        return list(map(_literal, item))
    return without_interpolation(item) if isinstance(item, str) else item


def _overrides(config: DictConfig) -> Record:
    hydra = HydraConfig.get()
    texts = cast(list[str], OmegaConf.to_container(hydra.overrides.task))
    keys = [key for text in texts if (key := text.partition("=")[0].lstrip("+~")) != "launcher"]
    return {key: hydra.runtime.choices.get(key) or _cell(OmegaConf.select(config, key)) for key in keys}


def load_solver() -> None:
    gc.disable()  # importing torch makes millions of objects that are never garbage
    try:
        import bsde_rl.api  # noqa: F401

        gc.freeze()
    finally:
        gc.enable()


class Request:
    def __init__(self, config: DictConfig) -> None:
        self._config = config
        self.plain = plain = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
        kinds = {group: getattr(OmegaConf.get_type(config, group), "__name__", "") for group in _GROUPS}
        overrides = _overrides(config)
        # Runs that differ only in these answer the same question.
        question = plain | {
            "seed": None,
            "threads": None,
            "time_limit": None,
            "model": plain["model"] | {"budget": None},
        }
        # A launcher's choice of threads does not make another job, but the user's does.
        self._digest = digest([plain | {"threads": overrides.get("threads")}, kinds])
        self.job: Record = {
            "format": FORMAT,
            "pde": config.pde.name,
            "model": getattr(OmegaConf.get_type(config, "model"), "name", plain["model"].get("name")),
            **{key: _cell(plain[key]) for key in ("N", "d", "seed", "tolerance")},
            "budget": plain["model"].get("budget"),
            "equation": plain["pde"],
            "overrides": overrides,
            "settings": digest([question, kinds]),
            "code": own_code(),
            "files": {},
            "fingerprint": self._digest,
            "notes": [],
        }
        self.label = re.sub(r"[^\w-]", "_", "{pde}-{model}-seed{seed}".format(**self.job))

    @property
    def folder_name(self) -> str:
        return f"{self.label}-{self._digest}"

    def build(self) -> None:
        """Make the objects that `solve` takes. This is where the user's code first runs."""
        if unknown := sorted(set(self.plain) - KEYS):
            raise InputError(f"There is no setting named {unknown[0]}. The settings are {', '.join(sorted(KEYS))}.")
        if self._config.threads is not None:
            require_count("threads", self._config.threads, most=_MOST_THREADS)
        self._chosen: dict[str, Any] = {group: OmegaConf.to_object(self._config[group]) for group in _GROUPS}
        self._method = build_method(self._chosen["model"])
        self._equation = equation = build_equation(self.plain["pde"], self._config.d)
        notes = getattr(equation, "notes", ())
        if isinstance(self._method, ActorCritic) and self._config.tolerance > 0:
            self.job["budget"] = self._method.allowed_work(self._config.tolerance)
        self.job |= {
            "N": _cell(getattr(equation, "steps", None)) if self._config.N is None else self._config.N,
            "d": len(getattr(equation, "x0", ())),
            # A user's equation may have an attribute of that name for some other purpose.
            "notes": [note for note in notes if isinstance(note, str)] if isinstance(notes, tuple | list) else [],
        }

    def as_yaml(self) -> str:
        resolved = self.plain | {key: self.job[key] for key in ("N", "d")}
        ours = {group: item for group, item in self._chosen.items() if not isinstance(item, dict)}
        resolved |= {group: {"kind": type(item).__name__} | asdict(item) for group, item in ours.items()}
        return OmegaConf.to_yaml(_literal(resolved))

    def solve(self, checkpoint: Path, observer: Observer) -> "Solution":
        import torch

        from bsde_rl.api import solve
        from bsde_rl.problem.region import Box

        config, ends = self._config, self.plain["region"]
        if config.threads is not None:
            torch.set_num_threads(config.threads)
        return solve(
            self._equation,
            seed=config.seed,
            tolerance=config.tolerance,
            absolute_tolerance=config.absolute_tolerance,
            time_limit=config.time_limit,
            region=None if all(end is None for end in ends.values()) else Box(ends["lower"], ends["upper"]),
            steps=config.N,
            device=config.device,
            checkpoint=checkpoint,
            keep_checkpoint=True,
            observer=observer,
            model=self._method,
            optimizer=self._chosen["optimizer"] or None,
            discretization=self._chosen["discretization"] or None,
        )
