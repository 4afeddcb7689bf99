"""Watch what a user's function makes of t alone, before that meets the state."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode


def _tensors(items: Iterable[Any]) -> Iterator[Tensor]:
    for item in items:
        if isinstance(item, Tensor):
            yield item
        elif isinstance(item, list | tuple):
            yield from _tensors(item)


class TimeWatcher(TorchFunctionMode):
    """In (t > 0.5) * (x > 3), the first factor shows the date even at states where the product is always zero."""

    def __init__(self, t: Tensor, *state: Tensor) -> None:
        super().__init__()
        # Keyed by identity. Holding each tensor keeps its key unique.
        self._of_time, self._of_state = {id(t): t}, {id(item): item for item in state}
        self.factors: dict[int, Tensor] = {}
        self.reads_time = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result, inputs = func(*args, **kwargs or {}), list(_tensors([*args, *(kwargs or {}).values()]))
        timed = {id(item): item for item in inputs if id(item) in self._of_time and id(item) not in self._of_state}
        made = {id(item): item for item in _tensors([result])}
        self.reads_time |= bool(timed)
        if any(id(item) in self._of_state for item in inputs):
            self.factors |= {key: item for key, item in timed.items() if key not in made}
            self._of_state |= made
        elif timed:
            self._of_time |= made
        return result
