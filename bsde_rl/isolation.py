"""The caller's torch state never changes an answer: every public entry runs inside `isolated`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Lock
from typing import Any

import torch

_PRODUCTS: tuple[Any, ...] = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul)  # type: ignore[attr-defined]


class _FullPrecision:
    """Float32 products in full precision. The setting is the whole process's, so the last thread out restores it."""

    def __init__(self) -> None:
        self._lock, self._inside, self._undo = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            self._inside += 1
            if all(product.fp32_precision in ("none", "ieee") for product in _PRODUCTS):
                return
            for product in _PRODUCTS:
                self._undo.callback(self._restore, product, product.fp32_precision)
            with suppress(RuntimeError):  # torch has no overall setting to give once a backend has its own
                self._undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._undo.close()

    @staticmethod
    def _restore(product: Any, precision: str) -> None:
        product.fp32_precision = "none"  # which inherits, and may be what the caller had
        if product.fp32_precision != precision:
            product.fp32_precision = precision


_full_precision = _FullPrecision()


@contextmanager
def isolated() -> Iterator[None]:
    """Autograd available but off, no autocast, exact products, and new tensors on the CPU. Also a decorator."""
    with ExitStack() as stack:
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.autograd.set_detect_anomaly(False))  # |z| has no slope at 0, and need not
        stack.enter_context(_full_precision)
        for kind in ("cpu", "cuda"):
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device().type != "cpu":  # a default device slows every operation, so only if need be
            stack.enter_context(torch.device("cpu"))
        yield
