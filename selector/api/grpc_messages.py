"""Between the protobuf messages and the ones that select reads and writes."""

from typing import Any, TypeVar

import msgspec
from google.protobuf import json_format, struct_pb2
from google.protobuf.message import DecodeError, Message

from selector.api.proto import adpick_v1_pb2 as pb
from selector.errors import AdpickError
from selector.limits import MAX_ARMS, MAX_CANDIDATES
from selector.policy.messages import Ad, Decision, SelectRequest, checked

M = TypeVar("M", bound=Message)


def parse(kind: type[M], body: bytes) -> M:
    try:
        return kind.FromString(body)
    except DecodeError as error:
        raise AdpickError(str(error)) from None


def read_request(message: pb.SelectRequest) -> SelectRequest:
    """Of a list, only one entry past its limit is read, which is enough to have it refused."""
    fields = {field.name: value for field, value in message.ListFields()}
    if "arms" in fields:
        fields["arms"] = [_plain(name) for name in message.arms.values[: MAX_ARMS + 1]]
    if "context" in fields:
        fields["context"] = {key: _plain(value) for key, value in message.context.fields.items()}
    if "candidates" in fields:
        fields["candidates"] = [_candidate(c) for c in message.candidates[: MAX_CANDIDATES + 1]]
    return checked(fields)


def write_decision(decision: Decision, request: pb.SelectRequest, reply: pb.Decision) -> None:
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
    if shown.restricted:
        reply.restricted = True
    if shown.unit is not None:
        reply.unit = request.unit
    if shown.context is not None:
        reply.context.CopyFrom(request.context)


def _plain(value: struct_pb2.Value) -> Any:
    if value.HasField("string_value"):
        return value.string_value
    try:
        return json_format.MessageToDict(value)
    except (ValueError, json_format.Error) as error:
        raise AdpickError(f"a value is not JSON: {error}") from None


def _candidate(message: pb.Candidate) -> dict[str, Any]:
    return {
        "id": message.id,
        "bid": message.bid if message.HasField("bid") else None,
        "scores": dict(message.scores) or None,
        "features": dict(message.features) or None,
    }
