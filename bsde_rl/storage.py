"""The file of a saved solution, and the migration of earlier formats to today's.

What stands here is the format: renaming a field of a class must not change it.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from bsde_rl.diagnostics import Diagnostics, RegionAccuracy
from bsde_rl.errors import InputError
from bsde_rl.files.archive import read_archive, write_archive
from bsde_rl.history import Event
from bsde_rl.sampling.estimate import Estimate

SOLUTION_FILE = "solution.safetensors"
_RUN_FILES = ("result.json", "job.json")
_ESTIMATE = {"value": "value", "error": "error", "status": "status", "message": "message", "error_sources": "sources"}
_DIAGNOSTICS = ("steps", "network_value", "parameters", "losses", "seconds")
_FORMAT_1_NAMES = {
    "controls": "variates",
    "network.pool_weights": "network.features.extreme.slopes",
    "network.pool_offsets": "network.features.extreme.offsets",
    "network.pool_shifts": "network.features.extreme.shifts",
    "network.sharpness": "network.features.extreme.sharpness",
    "network.square_weights": "network.features.squares.initial",
    "network.squares": "network.features.squares.learned",
    "network.directions": "network.features.projections.initial",
    "network.projections": "network.features.projections.learned",
    "network.forms": "network.features.forms.learned",
}


class Stored(NamedTuple):
    estimate: Estimate
    diagnostics: Diagnostics
    content: dict[str, Any]  # `equation`, `discretization`, and what the function packed
    tensors: dict[str, Tensor]


def write_solution(path: Path, stored: Stored) -> None:
    estimate, diagnostics = stored.estimate, stored.diagnostics
    content = {
        "solution": {key: getattr(estimate, name) for key, name in _ESTIMATE.items()}
        | {name: getattr(diagnostics, name) for name in _DIAGNOSTICS},
        "history": [asdict(event) for event in diagnostics.history],
        "region_accuracy": diagnostics.region_accuracy and asdict(diagnostics.region_accuracy),
    }
    write_archive(path, content | stored.content, stored.tensors)


def place_in(folder: Path) -> Path:
    """Where to save, unless that would leave a run's result beside another solution."""
    if any((folder / name).exists() for name in _RUN_FILES):
        raise InputError(f"{folder} is the folder of a run, whose solution this would replace. Choose another.")
    folder.mkdir(parents=True, exist_ok=True)
    return folder / SOLUTION_FILE


def _from_format_1(content: dict[str, Any], tensors: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Its network is one list of today's features."""
    shape = content.pop("shape")
    del shape["horizon"]
    counts = {"payoff": 1, "extreme": shape.pop("pools"), "squares": 3}
    counts |= {name: shape.pop(name) for name in ("projections", "forms")}
    shape["features"] = {name: count for name, count in counts.items() if count}
    content["critic"] = {"kind": "features", "shape": shape, "sizes": [shape["dim"], shape["noise_dim"]]}
    for old, new in _FORMAT_1_NAMES.items():
        tensors = {name.replace(f"weights.{old}", f"weights.{new}"): item for name, item in tensors.items()}
    return content, {name: item for name, item in tensors.items() if counts["extreme"] or ".extreme." not in name}


def read_solution(folder: Path) -> Stored:
    path = folder / SOLUTION_FILE
    if not path.is_file():
        raise InputError(f"{folder} holds no saved solution: {SOLUTION_FILE} is missing. Only actor_critic writes one.")
    version, content, tensors = read_archive(path)
    if version == 1:
        content, tensors = _from_format_1(content, tensors)
    solution, accuracy = content["solution"], content["region_accuracy"]
    diagnostics = Diagnostics(
        **{name: solution[name] for name in _DIAGNOSTICS},
        region_accuracy=accuracy and RegionAccuracy(**accuracy),
        history=[Event(**event) for event in content["history"]],
    )
    return Stored(Estimate(**{name: solution[key] for key, name in _ESTIMATE.items()}), diagnostics, content, tensors)
