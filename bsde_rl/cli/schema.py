"""The typed config, made from the library's own classes so that each default is written once."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING

from bsde_rl import settings
from bsde_rl.equations.parameters import BENCHMARKS, CONTRACTS
from bsde_rl.methods import METHODS


@dataclass
class Region:
    lower: Any = None  # a number, or a list of d
    upper: Any = None


@dataclass
class Config:
    pde: Any = MISSING
    model: Any = MISSING
    optimizer: Any = MISSING
    discretization: Any = MISSING
    N: int | None = None  # None takes the equation's own
    d: int | None = None
    seed: int = settings.SEED
    tolerance: float = settings.TOLERANCE
    absolute_tolerance: float | None = None
    time_limit: float | None = None
    device: str = settings.DEVICE
    threads: int | None = None  # None leaves the choice to torch or the launcher
    region: Region = field(default_factory=Region)


KEYS = {item.name for item in fields(Config)}


def register() -> None:
    store = ConfigStore.instance()

    def add(name: str, node: Any, package: str) -> None:
        store.store(group="schema", name=name, node=node, package=package)

    add("config", Config, "_global_")
    for name, parameters in (BENCHMARKS | CONTRACTS).items():
        values = asdict(parameters())
        add(name, {"N": values.pop("steps"), "d": values.pop("dim", None), "pde": {"name": name} | values}, "_global_")
    for model in METHODS:
        add(model.name, model, "model")
        store.store(group="optimizer", name=f"for_{model.name}", node=model.optimizer)
        store.store(group="discretization", name=f"for_{model.name}", node=model.discretization)
    for group in ("optimizer", "discretization"):  # empty, for a user's method brings its own
        store.store(group=group, name="for_custom", node={})
    for optimizer in (settings.Adam, settings.SGD, settings.Soap):
        add(optimizer.__name__.lower(), optimizer, "optimizer")
    add("uniform", settings.UNIFORM, "discretization")
    add("graded", settings.GRADED, "discretization")
