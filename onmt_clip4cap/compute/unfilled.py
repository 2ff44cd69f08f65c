"""Building a model without filling the weights that are about to be replaced."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class Unfilled(TorchFunctionMode):
    """Skips drawing the weights' random start, and adopts loaded tensors in place of copying them.

    The meta device would do too, but takes a second to import.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        match getattr(func, "__name__", ""), args:
            case "normal_" | "uniform_" | "kaiming_uniform_", _:
                return args[0] if args else kwargs["tensor"]
            case "copy_", [nn.Parameter() as weight, Tensor() as loaded]:
                weight.data = loaded.to(weight.dtype).expand_as(weight).contiguous()
                return weight
        return func(*args, **(kwargs or {}))
