"""Which device and how many threads a job gets, and whether it fits in memory."""

import os
import resource
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from bsde_rl.errors import InputError, OutOfTime
from bsde_rl.noise import Noise
from bsde_rl.paths.grid import make_grid
from bsde_rl.paths.increments import Increment, draw
from bsde_rl.paths.rollout import simulate
from bsde_rl.problem.problem import Problem

_CPU = torch.device("cpu")
_LARGEST_KEPT_BLOCK = 31 * 2**20  # bytes: glibc learns from blocks of up to 32 MiB
_THREADS_FROM = 400  # dimensions. Below, more threads gain nothing, and spinning ones slow a busy machine many times.
# Numbers in one batch of training. Below, a CPU ends each operation in about the time that a GPU takes to start one.
_GPU_FROM = 2**19
_DEVICES_AGREE = 1e-4  # of the largest entry: above float32's rounding and below that of reduced precision
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


@contextmanager
def limited_threads(problem: Problem) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(before if problem.size >= _THREADS_FROM else 1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def keep_freed_memory() -> None:
    """glibc hands freed memory back unless it has seen a larger block freed, and each batch then faults it in again.

    That costs a fifth of the sampling time. The block is never touched, so it takes no memory itself.
    """
    torch.empty(_LARGEST_KEPT_BLOCK, dtype=torch.uint8)


def named_device(name: str) -> torch.device:
    """For `auto` this is the CPU, until `faster_device` finds better."""
    kind, _, index = name.partition(":")
    if name in ("auto", "cpu"):
        return _CPU
    if kind == "cuda" and (index or "0").isdigit() and int(index or 0) < torch.cuda.device_count():
        return torch.empty(0, device=name).device
    choices = ["auto", "cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    raise InputError(f"device={name} is not available. This machine offers {', '.join(choices)}.")


def _small_batch(problem: Problem, dw: torch.Tensor) -> list[torch.Tensor]:
    """Every kind of operation that a solve needs: the user's functions, autograd, products and linear algebra."""
    Noise(problem.device, 0).normal(1)
    paths = simulate(problem, make_grid(problem, len(dw)), problem.x0, Increment(dw.to(problem.device)))
    t, x = paths.grid.times[-2], paths.x[-1]
    payoff, slope = problem.payoff(x)
    z = problem.pull_back(t, x, slope)
    results = (x, payoff, z, problem.driver(t, x, payoff, z), torch.linalg.eigvalsh(x[0] @ x[0].T))
    return [result.cpu() for result in results]


def works_on(problem: Problem, device: torch.device) -> bool:
    """Whether a small batch runs on this device, and gives what it gives on the CPU."""
    host = replace(problem, device=_CPU, dtype=torch.float32, foreign_constants=True)
    dw = draw(host, make_grid(host, 2).dt, 8, Noise(_CPU, 0)).dw
    try:
        with warnings.catch_warnings(action="ignore"):
            pairs = zip(_small_batch(host, dw), _small_batch(replace(host, device=device), dw), strict=True)
    except OutOfTime:
        raise
    except Exception:  # a missing kernel, a full card or a broken driver each raise something else
        return False
    return all((right - found).abs().max() <= _DEVICES_AGREE * right.abs().max() for right, found in pairs)


def faster_device(problem: Problem, batch_numbers: int, needed_bytes: int) -> torch.device:
    """CUDA, if the job is large enough to gain, the card passes its trial, and the job fits on it."""
    if batch_numbers >= _GPU_FROM and torch.cuda.is_available() and works_on(problem, card := torch.device("cuda", 0)):
        return card if needed_bytes <= memory_limit(card) else _CPU
    return _CPU


def _cgroup_limits() -> Iterator[int]:
    """Those of this process's control groups and of their parents, in either version. Containers set them."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []:
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            for file in ("memory.max", "memory.limit_in_bytes"):
                path = _CGROUPS / controllers / folder / file
                if os.access(path, os.R_OK) and (text := path.read_text().strip()).isdigit():
                    yield int(text)


def memory_limit(device: torch.device) -> int:
    """In bytes: the least of what the machine has and what a container, Slurm or ulimit allows."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    per_cpu, cpus = int(os.environ.get("SLURM_MEM_PER_CPU", 0)), int(os.environ.get("SLURM_CPUS_ON_NODE", 1))
    limits = [
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        2**20 * (int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or per_cpu * cpus),
        resource.getrlimit(resource.RLIMIT_AS)[0],
        *_cgroup_limits(),
    ]
    return min(limit for limit in limits if limit > 0)
