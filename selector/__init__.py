"""adpick: a streaming ad selector."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from selector.client.asynchronous import AsyncClient
    from selector.client.synchronous import Client

__all__ = ["AsyncClient", "Client"]

_MODULES = {"AsyncClient": "selector.client.asynchronous", "Client": "selector.client.synchronous"}


def __getattr__(name: str) -> Any:
    """Loads a client on first use, so that the rest of the package does not pay for it."""
    if name in _MODULES:
        return getattr(import_module(_MODULES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
