"""Tensors and plain data in one checked file, for saved solutions and checkpoints. Reading one runs no code."""

import hashlib
import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from bsde_rl.errors import InputError
from bsde_rl.files.atomic import replacing

FORMAT = 2  # bsde_rl.storage migrates the solutions of earlier ones


def _digest(text: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()


def write_archive(path: Path, content: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    text = json.dumps(content, default=lambda number: number.tolist())  # NumPy's and torch's numbers
    header = {"bsde_rl_format": str(FORMAT), "content": text, "sha256": _digest(text, tensors)}
    with replacing(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, header))


def read_archive(path: Path) -> tuple[int, dict[str, Any], dict[str, Tensor]]:
    """Its format, content and tensors."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = file.metadata() or {}
            if "bsde_rl_format" not in header:
                raise InputError(f"{path} was not written by bsde_rl.")
            if header["bsde_rl_format"] not in map(str, range(1, FORMAT + 1)):
                raise InputError(
                    f"{path} has format {header['bsde_rl_format']}, but this release reads up to {FORMAT}. "
                    "Upgrade bsde_rl."
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118 (not a dict)
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path} is truncated or damaged: {error}") from error
    if header.get("sha256") != _digest(header.get("content", ""), tensors):
        raise InputError(f"{path} is damaged: its checksum does not match.")
    return int(header["bsde_rl_format"]), json.loads(header["content"]), tensors


def nest(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def unnest(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(f"{prefix}."): item for name, item in tensors.items() if name.startswith(f"{prefix}.")}
