"""Let users' functions hold plain tensors of any float type, on any device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_MOST_COPIES = 256  # more constants than an equation has, and a bound on memory if it makes new ones at each call


class MatchConstants(TorchFunctionMode):
    """While active, every tensor that a torch function takes or makes gets the working float type and device."""

    def __init__(self, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__()
        self.dtype, self.device = dtype, device
        self.needed = False
        self._copies: dict[int, tuple[Tensor, Tensor]] = {}  # holding the original keeps its id unique

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts with no cache, since ids mean nothing in another process."""
        return type(self), (self.dtype, self.device)

    def _convert(self, tensor: Tensor) -> Tensor:
        dtype = self.dtype if tensor.is_floating_point() else tensor.dtype
        if tensor.dtype == dtype and tensor.device == self.device and not tensor.is_inference():
            return tensor
        self.needed = True
        return tensor.to(self.device, dtype, copy=True)  # autograd refuses a tensor made in inference mode

    def _match(self, argument: Any) -> Any:
        if type(argument) in (list, tuple):
            return type(argument)(self._match(item) for item in argument)
        if not isinstance(argument, Tensor):
            return argument
        if id(argument) in self._copies:
            return self._copies[id(argument)][1]
        converted = self._convert(argument)
        if converted is not argument and len(self._copies) < _MOST_COPIES:
            converted = converted.detach()
            self._copies[id(argument)] = (argument, converted)
        return converted

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*self._match(args), **{key: self._match(item) for key, item in (kwargs or {}).items()})
        return self._convert(result) if isinstance(result, Tensor) else result
