"""What a caller is told of an exception."""

import structlog

from selector.errors import AdpickError, Unavailable

log = structlog.get_logger()


def public_error(error: Exception) -> AdpickError:
    """An unexpected exception may hold secrets, so it is logged and not shown."""
    if isinstance(error, AdpickError):
        return error
    log.error("a request failed", exc_info=error)
    return Unavailable("the server failed on this request; its log has the cause", "internal")
