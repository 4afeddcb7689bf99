"""What `solve` returns, and how it is saved and loaded."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from bsde_rl.core.equation import Equation
from bsde_rl.core.paths import Paths
from bsde_rl.core.probe import prepare
from bsde_rl.core.problem import Problem
from bsde_rl.core.region import Box
from bsde_rl.equations import describe, rebuild
from bsde_rl.errors import InputError
from bsde_rl.estimation.coverage import Coverage
from bsde_rl.estimation.estimator import Estimate, Status
from bsde_rl.estimation.local import RegionAccuracy
from bsde_rl.files.archive import nest, read_archive, unnest, write_archive
from bsde_rl.history import Event
from bsde_rl.models.saving import pack_agent, unpack_agent
from bsde_rl.settings import DEVICE, Discretization
from bsde_rl.surface import Surface, Values

SOLUTION_FILE = "solution.safetensors"
_SURFACE_NUMBERS = ("steps", "tolerance", "budget", "hidden_payoff", "seed", "policy_only")


@dataclass
class Solution:
    """u(0, x0) with its error bar and, from the tuned model, u and its gradient as functions."""

    value: float | None  # None if failed
    error: float | None  # the half-width of the 95% interval; None for the published models
    status: Status
    message: str
    network_value: float | None
    parameters: int
    steps: int  # in the last stage of training
    problem: Problem = field(repr=False)
    seconds: float = 0.0
    error_sources: dict[str, float] = field(default_factory=dict)
    losses: dict[str, float] = field(default_factory=dict)  # the published models' held-out losses
    region_accuracy: RegionAccuracy | None = None
    history: list[Event] = field(default_factory=list, repr=False)
    surface: Surface | None = field(default=None, repr=False)
    published_actor: Callable[[Paths], Tensor] | None = field(default=None, repr=False)

    @property
    def trained(self) -> Surface:
        if self.surface is None:
            cause = self.message if self.status == "failed" else "Only model=actor_critic learns u for all t and x."
            raise InputError(f"This solution cannot be queried or saved. {cause}")
        return self.surface

    def _flagged(self, t: Tensor | float, x: Tensor, pulled_back: bool = False) -> Values:
        values = self.trained.evaluate(t, x, pulled_back)
        self.trained.flag(values.covered)
        return values

    def u(self, t: Tensor | float, x: Tensor) -> Tensor:
        """The network's value, of shape (batch,). `refine` gives one with an error bar."""
        return self._flagged(t, x).u

    def gradient(self, t: Tensor | float, x: Tensor) -> Tensor:
        """grad u, of shape (batch, d)."""
        return self._flagged(t, x).gradient

    def z(self, t: Tensor | float, x: Tensor) -> Tensor:
        """sigma' grad u, of shape (batch, noise_dim)."""
        return self._flagged(t, x, pulled_back=True).gradient

    def covers(self, t: Tensor | float, x: Tensor) -> Tensor:
        """Whether each point lies within what was trained."""
        return self.trained.evaluate(t, x).covered

    def refine(self, x: Tensor, t: float = 0.0, tolerance: float | None = None) -> Estimate:
        """u(t, x) with an error bar at one point of shape (d,), without retraining."""
        estimate = self.trained.refine(x, t, tolerance)
        self._flagged(t, torch.as_tensor(x)[None])
        return estimate

    def refine_gradient(self, x: Tensor, t: float = 0.0, paths: int = 2**16) -> tuple[Tensor, Tensor]:
        """grad u at one point, corrected on fresh paths, and the 95% half-width of its sampling error."""
        refined = self.trained.refine_gradient(x, t, paths)
        self._flagged(t, torch.as_tensor(x)[None])
        return refined

    def save(self, folder: str | PathLike[str]) -> None:
        surface = self.trained
        shape, tensors = pack_agent(surface.agent)
        tensors |= nest("coverage", vars(surface.coverage))
        if surface.region is not None:
            tensors |= nest("region", vars(surface.region))
        live = ("problem", "surface", "published_actor", "history", "region_accuracy")
        content = {
            "solution": {item.name: getattr(self, item.name) for item in fields(self) if item.name not in live},
            "history": [asdict(event) for event in self.history],
            "region_accuracy": self.region_accuracy and asdict(self.region_accuracy),
            "surface": {name: getattr(surface, name) for name in _SURFACE_NUMBERS},
            "shape": shape,
            "discretization": asdict(self.problem.discretization),
            "equation": describe(self.problem.equation),
        }
        Path(folder).mkdir(parents=True, exist_ok=True)
        write_archive(Path(folder) / SOLUTION_FILE, content, tensors)


def load(folder: str | PathLike[str], equation: Equation | None = None, device: str = DEVICE) -> Solution:
    """Open a saved solution or a run folder. A built-in equation is rebuilt; pass your own, since no code is saved."""
    path = Path(folder) / SOLUTION_FILE
    if not path.is_file():
        raise InputError(f"{folder} holds no saved solution: {SOLUTION_FILE} is missing. Only actor_critic writes one.")
    content, tensors = read_archive(path)
    equation = rebuild(**content["equation"]) if equation is None else equation
    problem = prepare(equation, Discretization(**content["discretization"]), device)
    agent = unpack_agent(problem, content["shape"], tensors)
    coverage: dict[str, Any] = {name: item.to(problem.device) for name, item in unnest("coverage", tensors).items()}
    region, accuracy = unnest("region", tensors), content["region_accuracy"]
    return Solution(
        **content["solution"],
        problem=agent.problem,
        history=[Event(**event) for event in content["history"]],
        region_accuracy=accuracy and RegionAccuracy(**accuracy),
        surface=Surface(agent, Coverage(**coverage), Box(**region) if region else None, **content["surface"]),
    )
