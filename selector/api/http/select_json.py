"""Select requests in JSON, read so that a large one never keeps the GIL for long."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from selector.api.http.bodies import check_nesting, parse
from selector.api.select_service import LARGE_BYTES, Codec
from selector.errors import TooLarge
from selector.limits import MAX_CANDIDATES, MAX_CONTEXT_BYTES, MAX_NESTING
from selector.policy.messages import SelectRequest
from selector.policy.ranking import Candidate

_PADDING = 4  # Escapes and indentation may make a context this many times its measured size.


class _Batch(Struct):
    requests: list[Raw]


class _Candidate(Candidate, frozen=True, gc=False):
    def __post_init__(self) -> None:
        """msgspec keeps the GIL, and running any Python code lets another thread take it."""


class _LargeRequest(SelectRequest, gc=False):
    context: Raw = Raw(b"null")  # type: ignore[assignment]
    candidates: Annotated[list[_Candidate], Meta(max_length=MAX_CANDIDATES)] | None = None  # type: ignore[assignment]


class _Context(Struct):
    context: dict[str, Any] | None


_REQUEST = msgspec.json.Decoder(SelectRequest)
_LARGE_REQUEST = msgspec.json.Decoder(_LargeRequest)
_CONTEXT = msgspec.json.Decoder(_Context)
_BATCH = msgspec.json.Decoder(_Batch)
encode = msgspec.json.Encoder().encode


def read_request(body: bytes) -> SelectRequest:
    if len(body) > 2 * MAX_NESTING:
        check_nesting(
            body[:LARGE_BYTES]
        )  # Further on, only a context nests, and has its own check.
    return _read_entry(body)


def read_batch(body: bytes) -> list[Raw]:
    check_nesting(body[:LARGE_BYTES])
    return parse(_BATCH, body).requests


def _read_entry(text: bytes | Raw) -> SelectRequest:
    if len(text) <= LARGE_BYTES:
        return parse(_REQUEST, text)
    large = parse(_LARGE_REQUEST, text)
    if len(large.context) > _PADDING * MAX_CONTEXT_BYTES:
        raise TooLarge(
            f"`context` has {len(large.context):,} bytes; "
            f"the limit is {MAX_CONTEXT_BYTES:,} divided by `slots`"
        )
    context = parse(_CONTEXT, b'{"context":%b}' % large.context).context
    return msgspec.structs.replace(large, context=context)


SINGLE = Codec[bytes](len, read_request, lambda _, reply: encode(reply))
ENTRY = Codec[Raw](len, _read_entry, lambda _, reply: encode(reply))
