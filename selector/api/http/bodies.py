"""Reading JSON bodies within the stated limits."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec

from selector.errors import AdpickError, TooLarge
from selector.limits import MAX_BODY_BYTES, MAX_NESTING
from selector.policy.json_limits import deeper_than

Receive = Callable[[], Awaitable[Any]]


async def read_body(headers: Mapping[bytes, bytes], receive: Receive) -> bytes:
    """Never holds more than the limit, whether or not the caller declared a length."""
    size = 0
    parts: list[bytes] = []
    declared = int(headers.get(b"content-length", 0))
    while declared <= MAX_BODY_BYTES and size <= MAX_BODY_BYTES:
        message = await receive()
        if "body" not in message:
            raise AdpickError("the connection closed before the body was complete")
        parts.append(message["body"])
        size += len(parts[-1])
        if not message["more_body"] and size <= MAX_BODY_BYTES:
            return b"".join(parts)
    raise TooLarge(f"a request's body has at most {MAX_BODY_BYTES:,} bytes")


def decode[T](decoder: msgspec.json.Decoder[T], body: bytes) -> T:
    check_nesting(body)
    return parse(decoder, body)


def check_nesting(text: bytes) -> None:
    if deeper_than(text, MAX_NESTING):
        raise _too_deep()


def parse[T](decoder: msgspec.json.Decoder[T], text: bytes | msgspec.Raw) -> T:
    try:
        return decoder.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise AdpickError(str(error)) from None
    except RecursionError:
        raise _too_deep() from None


def _too_deep() -> AdpickError:
    return AdpickError(f"JSON may be nested at most {MAX_NESTING} deep", "too_deep")
