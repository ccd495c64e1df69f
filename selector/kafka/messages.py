"""What ops read on the alerts and dead-letter topics."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from selector.events.schema import EventKind


class Alert(Struct, kw_only=True, omit_defaults=True):
    """Something that ops should know. An alert that is sent again has the same `id`."""

    id: str
    kind: str
    experiment: str | None
    ts: Annotated[float, Meta(description="Epoch seconds.")]
    message: str
    arm: str | None = None
    revision: int | None = None
    actor: str | None = None
    reason: str | None = None
    winner: str | None = None
    stop_reason: str | None = None
    promoted: bool | None = None
    evidence: dict[str, Any] | None = None


class DeadLetter(Struct, kw_only=True, omit_defaults=True):
    """An event that was not counted. A letter that is sent again has the same `id`."""

    id: str
    reason: str
    message: str
    kind: EventKind
    topic: str
    partition: int
    offset: int
    ts: Annotated[float, Meta(description="The time of the Kafka record, in epoch seconds.")]
    rejected_at: Annotated[float, Meta(description="Epoch seconds.")]
    original: Annotated[bytes, Meta(description="The record's value.")]
    text: Annotated[str, Meta(description="The start of `original`, for reading.")]
    rebuilt: Annotated[
        bool, Meta(description="`original` was rebuilt from the click's id, time and value.")
    ] = False
    counted: Annotated[bool, Meta(description="Another copy of this event has counted.")] = False
    item: Annotated[
        int | None, Meta(description="Which of the impressions that the record lists, from 0.")
    ] = None
