"""Work is counted rather than timed, so that a seed gives one result. A unit is about a second on one core."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch.overrides import TorchFunctionMode

_OPERATION = 2.6e-6  # to start one
_NUMBER = 2.5e-10  # to write one, with its arithmetic
_PRODUCT = 2.5e-11  # one multiplication and addition in a product of matrices
_PRODUCTS = ("matmul", "mm", "bmm", "addmm", "baddbmm", "linear", "einsum", "solve", "cdist")
_CONVERSIONS = ("to", "detach")  # not counted, since how many we make depends on the caller's torch state
_DEAR = (
    (50, re.compile(r"linalg_(?!.*norm|vecdot|cross).*|sort|argsort|median|quantile|inverse|det|logdet|matrix_exp")),
    (12, re.compile(r"special_(?!ndtr$|expit|erf).*|topk|kthvalue|lgamma|digamma|erfinv|searchsorted")),
    (3, re.compile(r"a?(sin|cos|tan)h?2?|(log|exp|erf|soft|special_).*|sigmoid|silu|gelu|cumsum|cumprod")),
)
_ROWS = (8, 16)
WITH_GRADIENT = 3  # times the work of a function alone


class Cost(NamedTuple):
    """Of one step of a batch of paths."""

    per_step: float
    per_row: float

    def __call__(self, rows: int, steps: float) -> float:
        return steps * (self.per_step + rows * self.per_row)

    def plus(self, other: "Cost", times: float = 1.0) -> "Cost":
        return Cost(self.per_step + times * other.per_step, self.per_row + times * other.per_row)

    def times(self, factor: float) -> "Cost":
        return Cost(factor * self.per_step, factor * self.per_row)


FREE = Cost(0.0, 0.0)


def _weight(name: str) -> float:
    """Of each number in the operation of this name, beside one in a sum."""
    return next((weight for weight, pattern in _DEAR if pattern.fullmatch(name)), 1)


class _Counter(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.work = 0.0

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        output = result[0] if isinstance(result, tuple) and result else result
        name = getattr(func, "__name__", "").strip("_")
        if isinstance(output, Tensor) and name not in _CONVERSIONS:
            self.work += _OPERATION
            inputs = [item for item in args if isinstance(item, Tensor)]
            if output._base is None:  # a view costs nothing more
                numbers = max(item.numel() for item in (output, *inputs[:1]))
                self.work += _NUMBER * numbers * _weight(name)
            if name in _PRODUCTS and len(inputs) > 1:
                # An (n, k) by (k, m) product has n k m terms: the root of the product of the three sizes.
                left, right = inputs[:2] if name == "linear" else inputs[-2:]
                self.work += _PRODUCT * (left.numel() * right.numel() * output.numel()) ** 0.5
        return result


def count_cost(call: Callable[[int], object]) -> Cost:
    """Of a function of the number of rows, from the torch operations that it makes."""
    works = []
    for rows in _ROWS:
        with _Counter() as counter:
            call(rows)
        works.append(counter.work)
    per_row = max(works[1] - works[0], 0.0) / (_ROWS[1] - _ROWS[0])
    return Cost(max(works[0] - _ROWS[0] * per_row, 0.0), per_row)
