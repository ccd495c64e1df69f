"""The dead letters of one block."""

import msgspec
import numpy as np

from selector.events.schema import Click, EventKind
from selector.kafka.messages import DeadLetter
from selector.store.counts.rows import VALUE_SCALE
from streams.aggregate.watermark import PartitionWatermark, Watermarks
from streams.blocks import NO_VALUE, Block, Event, Reject, Source

_TEXT_BYTES = 2000  # A dead letter's preview: about a screen of text.
_MESSAGES = {
    "impression_rejected": "its impression is a dead letter",
    "unknown_outcome": "its impression's experiment has no outcome of this name",
    "too_many_waiting": "too many outcomes already wait for its impression or click",
}


class Letters(list[DeadLetter]):
    def __init__(self, block: Block, watermarks: Watermarks) -> None:
        super().__init__()
        self._block, self._watermarks = block, watermarks

    def add_reject(self, reject: Reject, counted: bool) -> None:
        self._add(reject, self._block.sources[reject.source], counted=counted)

    def add_event(self, event: np.void, reason: str, record: bytes, rebuilt: bool) -> None:
        """Its source is a position among the watermarks."""
        source, offset, at_ms = int(event["source"]), int(event["offset"]), int(event["at"])
        kind: EventKind = "click" if event["kind"] == Event.CLICK else "outcome"
        reject = Reject(source, offset, kind, reason, _MESSAGES[reason], at_ms, record)
        self._add(reject, self._watermarks.sources[source], rebuilt=rebuilt)

    def _add(
        self,
        reject: Reject,
        source: Source | PartitionWatermark,
        counted: bool = False,
        rebuilt: bool = False,
    ) -> None:
        item = "" if reject.item is None else f"#{reject.item}"
        letter = DeadLetter(
            id=f"{source.topic}:{source.partition}:{reject.offset}{item}",
            reason=reject.reason,
            message=reject.message,
            kind=reject.kind,
            topic=source.topic,
            partition=source.partition,
            offset=reject.offset,
            ts=reject.at_ms / 1000,
            rejected_at=self._block.sent_ms / 1000,
            original=reject.original,
            text=reject.original[:_TEXT_BYTES].decode(errors="replace"),
            rebuilt=rebuilt,
            counted=counted,
            item=reject.item,
        )
        self.append(letter)


def rebuilt_click(click: np.void, decision_id: str) -> bytes:
    """A record is not kept while its click waits: it could name a visitor."""
    value = None if click["value"] == NO_VALUE else int(click["value"]) / VALUE_SCALE
    return msgspec.json.encode(Click(decision_id, int(click["ts"]) / 1000, value))
