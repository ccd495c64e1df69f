"""Converts between the protobuf messages and select's own."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
from google.protobuf import struct_pb2
from google.protobuf.message import DecodeError, Message

from selector.api.proto import adpick_v1_pb2 as pb
from selector.api.select_service import Codec
from selector.errors import AdpickError, ErrorReply, TooLarge
from selector.limits import MAX_ARMS, MAX_CANDIDATES, MAX_CONTEXT_BYTES
from selector.policy.messages import Ad, Decision, SelectRequest, to_request

_WIRE_GROWTH = 8  # Bounds a Struct's size over its JSON's. At worst, `0,` takes 11 bytes for 2.


def parse[M: Message](kind: type[M], body: bytes) -> M:
    try:
        return kind.FromString(body)
    except DecodeError as error:
        raise AdpickError(str(error)) from None


def _read_request(message: pb.SelectRequest) -> SelectRequest:
    """A list is cut one entry past its limit, which is enough for validation to refuse it."""
    fields = {field.name: value for field, value in message.ListFields()}
    if "arms" in fields:
        fields["arms"] = [_text_or_number(name) for name in message.arms.values[: MAX_ARMS + 1]]
    if "context" in fields:
        fields["context"] = _context(message.context)
    if "candidates" in fields:
        fields["candidates"] = [_candidate(c) for c in message.candidates[: MAX_CANDIDATES + 1]]
    return to_request(fields)


def _write_reply(request: pb.SelectRequest, answer: Decision | ErrorReply) -> bytes:
    reply = pb.Decision()
    if isinstance(answer, Decision):
        _write_decision(answer, request, reply)
    else:
        reply.error.code, reply.error.message = answer.error.code, answer.error.message
    return reply.SerializeToString()


def _write_entry(request: pb.SelectRequest, answer: Decision | ErrorReply) -> bytes:
    """A batch of one. Protobuf parses concatenated messages as one, with their lists joined."""
    reply = pb.SelectBatchResponse()
    entry = reply.decisions.add()
    if isinstance(answer, Decision):
        _write_decision(answer, request, entry.decision)
    else:
        entry.error.code, entry.error.message = answer.error.code, answer.error.message
    return reply.SerializeToString()


def _write_decision(decision: Decision, request: pb.SelectRequest, reply: pb.Decision) -> None:
    _write_impression(decision, request, reply)
    if decision.payload is not None:
        reply.payload_json = msgspec.json.encode(decision.payload).decode()
    for ad in decision.ads or ():
        _write_impression(ad, request, reply.ads.add(id=str(ad.id), ctr=ad.ctr, score=ad.score))


def _write_impression(
    shown: Decision | Ad, request: pb.SelectRequest, reply: pb.Decision | pb.Ad
) -> None:
    reply.decision_id = shown.decision_id
    reply.experiment = shown.experiment
    reply.arm = shown.arm
    reply.probability = shown.probability
    reply.importance = shown.importance or 0
    if shown.restricted:
        reply.restricted = True
    if shown.rival is not None:
        reply.rival, reply.rival_weight = shown.rival, shown.rival_weight or 0
    if shown.bid is not None:
        reply.bid = shown.bid
    if shown.unit is not None:
        reply.unit = request.unit
    if shown.context is not None:
        reply.context.CopyFrom(request.context)


def _context(message: struct_pb2.Struct) -> dict[str, Any]:
    if message.ByteSize() > _WIRE_GROWTH * MAX_CONTEXT_BYTES:
        raise TooLarge(f"`context` has at most {MAX_CONTEXT_BYTES:,} bytes as JSON")
    return {key: _plain(value) for key, value in message.fields.items()}


def _plain(value: struct_pb2.Value) -> Any:
    match value.WhichOneof("kind"):
        case "struct_value":
            return {key: _plain(part) for key, part in value.struct_value.fields.items()}
        case "list_value":
            return [_plain(part) for part in value.list_value.values]
        case "bool_value":
            return value.bool_value
    return _text_or_number(value)


def _text_or_number(value: struct_pb2.Value) -> str | float | None:
    """Protobuf has only doubles. A whole one is an integer, as it would be in JSON."""
    if not value.HasField("number_value"):
        return value.string_value if value.HasField("string_value") else None
    number = value.number_value
    if not math.isfinite(number):
        raise AdpickError(f"{number} is not a JSON number")
    return int(number) if number.is_integer() and abs(number) <= 2**53 else number


def _candidate(message: pb.Candidate) -> dict[str, Any]:
    return {
        "id": message.id,
        "bid": message.bid if message.HasField("bid") else None,
        "scores": _numbers(message.scores),
        "features": _numbers(message.features),
    }


def _numbers(entries: Mapping[str, float]) -> dict[str, float] | None:
    # dict(entries) would go through a view that is written in Python.
    return {key: entries[key] for key in entries} if entries else None


SINGLE = Codec(pb.SelectRequest.ByteSize, _read_request, _write_reply)
ENTRY = Codec(pb.SelectRequest.ByteSize, _read_request, _write_entry)
