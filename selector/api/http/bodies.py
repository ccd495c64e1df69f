"""Reading JSON bodies within the stated limits."""

import itertools
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import msgspec

from selector.errors import AdpickError, TooLarge
from selector.limits import MAX_BODY_BYTES, MAX_NESTING

T = TypeVar("T")
Receive = Callable[[], Awaitable[Any]]

_FIELDS = msgspec.json.Decoder(dict[str, Any])
_FIELDS_CHECKED = 50
_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


async def read_body(headers: Mapping[bytes, bytes], receive: Receive) -> bytes:
    """Never holds more than the limit, whether or not the caller declared a length."""
    size = 0
    parts: list[bytes] = []
    declared = int(headers.get(b"content-length", 0))
    while declared <= MAX_BODY_BYTES and size <= MAX_BODY_BYTES:
        message = await receive()
        if "body" not in message:
            raise AdpickError("the connection closed before the body was complete")
        if not (parts or message["more_body"]) and len(body := message["body"]) <= MAX_BODY_BYTES:
            return bytes(body)
        parts.append(message["body"])
        size += len(parts[-1])
        if not message["more_body"] and size <= MAX_BODY_BYTES:
            return b"".join(parts)
    raise TooLarge(f"a request's body has at most {MAX_BODY_BYTES:,} bytes")


def decode(decoder: msgspec.json.Decoder[T], body: bytes) -> T:
    long = len(body) > 2 * MAX_NESTING
    if long and body.count(b"[") + body.count(b"{") > MAX_NESTING and _too_deep(body):
        raise AdpickError(f"JSON may be nested at most {MAX_NESTING} deep", "too_deep")
    try:
        return decoder.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise AdpickError(str(error)) from None


def decode_thoroughly(kind: type[T], body: bytes) -> T:
    """Like `decode`, but names every field that is wrong, not only the first."""
    fields = decode(_FIELDS, body)
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        faults = [str(error)]
    for key, value in itertools.islice(fields.items(), _FIELDS_CHECKED):
        try:
            msgspec.convert({key: value}, kind)
        except msgspec.ValidationError as error:
            if not str(error).startswith("Object missing required field"):
                faults.append(str(error))
    raise AdpickError("; ".join(dict.fromkeys(faults)))


def _too_deep(body: bytes) -> bool:
    """Reduces the text to the brackets outside its strings, then peels them a level at a time."""
    marks = body.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_SQUARE, _NOT_STRUCTURE)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
    # Closing what was left open gives a truncated text its real depth.
    brackets += b"]" * (brackets.count(b"[") - brackets.count(b"]"))
    for _ in range(MAX_NESTING):
        brackets = brackets.replace(b"[]", b"")
    return b"[]" in brackets or b"[" * MAX_NESTING in brackets
