"""Limits on the size and nesting of JSON."""

from typing import Any

import msgspec

from selector.errors import AdpickError, TooLarge
from selector.limits import MAX_CONTEXT_BYTES, MAX_NESTING

_LEVELS = MAX_NESTING - 3  # POST /v1/events wraps it in an object, a list and the event.
_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


def check_context(context: dict[str, Any], copies: int) -> None:
    """A decision repeats its request's context, and must still be publishable as an event."""
    try:
        text = msgspec.json.encode(context)
    except (TypeError, ValueError, RecursionError) as error:
        raise AdpickError(f"`context` is not JSON: {error}") from None
    if len(text) * copies > MAX_CONTEXT_BYTES:
        raise TooLarge(
            f"`context` has {len(text):,} bytes; "
            f"the limit is {MAX_CONTEXT_BYTES:,} divided by `slots`"
        )
    if len(text) > 2 * _LEVELS and deeper_than(text, _LEVELS):
        raise AdpickError(f"`context` may be nested at most {_LEVELS} deep", "too_deep")


def deeper_than(text: bytes, levels: int) -> bool:
    """Reduces the text to the brackets outside its strings, then peels them a level at a time."""
    if text.count(b"[") + text.count(b"{") <= levels:
        return False
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_SQUARE, _NOT_STRUCTURE)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    # Closing what was left open gives a truncated text its real depth.
    brackets += b"]" * (brackets.count(b"[") - brackets.count(b"]"))
    for _ in range(levels):
        brackets = brackets.replace(b"[]", b"")
    return b"[]" in brackets or b"[" * levels in brackets
