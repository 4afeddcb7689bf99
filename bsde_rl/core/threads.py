"""How many CPU threads the tuned model uses."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from bsde_rl.core.problem import Problem

_SHARED_FROM = 400  # dimensions


def useful_threads(problem: Problem) -> int:
    """Small tensors gain nothing from more threads, and spinning threads slow a busy machine many times over."""
    return torch.get_num_threads() if max(problem.dim, problem.noise_dim) >= _SHARED_FROM else 1


@contextmanager
def limited_threads(problem: Problem) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(useful_threads(problem))
    try:
        yield
    finally:
        torch.set_num_threads(before)
