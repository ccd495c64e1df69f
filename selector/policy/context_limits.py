"""A decision repeats its request's context, and must still be an event that can be published."""

from typing import Any

import msgspec

from selector.errors import AdpickError, TooLarge
from selector.limits import MAX_CONTEXT_BYTES, MAX_NESTING

_LEVELS = MAX_NESTING - 3  # POST /v1/events wraps it in an object, a list and the event.


def check_context(context: dict[str, Any], copies: int) -> None:
    try:
        text = msgspec.json.encode(context)
    except (TypeError, ValueError, RecursionError) as error:
        raise AdpickError(f"`context` is not JSON: {error}") from None
    if len(text) * copies > MAX_CONTEXT_BYTES:
        raise TooLarge(
            f"`context` has {len(text):,} bytes; "
            f"the limit is {MAX_CONTEXT_BYTES:,} divided by `slots`"
        )
    if text.count(b"[") + text.count(b"{") > _LEVELS and _deeper_than(context, _LEVELS):
        raise AdpickError(f"`context` may be nested at most {_LEVELS} deep", "too_deep")


def _deeper_than(value: object, levels: int) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    parts = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_deeper_than(part, levels - 1) for part in parts)
