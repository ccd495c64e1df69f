"""Converts between the protobuf messages and select's own."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from google.protobuf import descriptor_pb2, message_factory, struct_pb2
from google.protobuf.message import DecodeError, Message

from selector.api.proto import adpick_v1_pb2 as pb
from selector.api.select_service import Codec
from selector.errors import AdpickError, ErrorReply, TooLarge
from selector.limits import MAX_ARMS, MAX_CANDIDATES, MAX_CONTEXT_BYTES
from selector.policy.messages import Ad, Decision, SelectRequest, to_request

_MAX_CONTEXT_WIRE_BYTES = 8 * MAX_CONTEXT_BYTES  # At worst, JSON's `0,` takes 11 bytes for 2.


def _outline_type() -> Any:
    """Reads a batch's requests, or a request's context, as bytes that are left unparsed.

    Parsing keeps the GIL, and a Struct of megabytes takes hundreds of milliseconds.
    """
    file, kind = (
        descriptor_pb2.FileDescriptorProto(name="outline"),
        descriptor_pb2.FieldDescriptorProto,
    )
    fields = file.message_type.add(name="Outline").field
    for owner, name in ((pb.SelectBatchRequest, "requests"), (pb.SelectRequest, "context")):
        number = owner.DESCRIPTOR.fields_by_name[name].number
        fields.add(name=name, number=number, type=kind.TYPE_BYTES, label=kind.LABEL_REPEATED)
    return message_factory.GetMessages([file])["Outline"]


_Outline = _outline_type()


def read_batch(body: bytes) -> Sequence[bytes]:
    requests: Sequence[bytes] = _parse(_Outline, body).requests
    return requests


def _parse[M: Message](kind: type[M], body: bytes) -> M:
    try:
        return kind.FromString(body)
    except DecodeError as error:
        raise AdpickError(str(error)) from None


def _read_request(body: bytes) -> SelectRequest:
    """A list is cut one entry past its limit, which is enough for validation to refuse it."""
    if len(body) > _MAX_CONTEXT_WIRE_BYTES:
        _check_context_size(body)
    message = _parse(pb.SelectRequest, body)
    fields = {field.name: value for field, value in message.ListFields()}
    if "arms" in fields:
        fields["arms"] = [_text_or_number(name) for name in message.arms.values[: MAX_ARMS + 1]]
    if "context" in fields:
        fields["context"] = _context(message.context)
    if "candidates" in fields:
        fields["candidates"] = [_candidate(c) for c in message.candidates[: MAX_CANDIDATES + 1]]
    return to_request(fields)


def _write_reply(request: bytes, answer: Decision | ErrorReply) -> bytes:
    reply = pb.Decision()
    if isinstance(answer, Decision):
        _write_decision(answer, request, reply)
    else:
        reply.error.code, reply.error.message = answer.error.code, answer.error.message
    return reply.SerializeToString()


def _write_entry(request: bytes, answer: Decision | ErrorReply) -> bytes:
    """A batch of one. Protobuf parses concatenated messages as one, with their lists joined."""
    reply = pb.SelectBatchResponse()
    entry = reply.decisions.add()
    if isinstance(answer, Decision):
        _write_decision(answer, request, entry.decision)
    else:
        entry.error.code, entry.error.message = answer.error.code, answer.error.message
    return reply.SerializeToString()


def _write_decision(decision: Decision, request: bytes, reply: pb.Decision) -> None:
    context = None if decision.context is None else pb.SelectRequest.FromString(request).context
    _write_impression(decision, context, reply)
    if decision.payload is not None:
        reply.payload_json = msgspec.json.encode(decision.payload).decode()
    for ad in decision.ads or ():
        _write_impression(ad, context, reply.ads.add(id=str(ad.id), ctr=ad.ctr, score=ad.score))


def _write_impression(
    shown: Decision | Ad, context: struct_pb2.Struct | None, reply: pb.Decision | pb.Ad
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
        reply.unit = str(shown.unit)
    if context is not None:
        reply.context.CopyFrom(context)


def _check_context_size(body: bytes) -> None:
    if sum(map(len, _parse(_Outline, body).context)) > _MAX_CONTEXT_WIRE_BYTES:
        raise TooLarge(f"`context` has at most {MAX_CONTEXT_BYTES:,} bytes as JSON")


def _context(message: struct_pb2.Struct) -> dict[str, Any]:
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


SINGLE = Codec[bytes](len, _read_request, _write_reply)
ENTRY = Codec[bytes](len, _read_request, _write_entry)
