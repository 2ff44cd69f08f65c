"""The one way in which the plugin changes a function of OpenNMT-py."""

from collections.abc import Callable
from functools import wraps
from typing import Any


def around(owner: object, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace ``owner.name`` by the decorated function, which gets the stock one first."""

    def replace(function: Callable[..., Any]) -> None:
        stock = getattr(owner, name)

        @wraps(stock)
        def patched(*args: Any, **kwargs: Any) -> Any:
            return function(stock, *args, **kwargs)

        setattr(owner, name, patched)

    return replace
