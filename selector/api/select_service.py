"""The select that HTTP and gRPC share: find the policy, choose, count.

One event loop answers every caller, so no request may hold it for long. A large request is read
and decided in a thread, and a batch pauses after each time slice.
"""

import asyncio
from collections.abc import Callable, Sequence, Sized
from time import perf_counter
from typing import NamedTuple

from selector.api.metrics import ServerMetrics
from selector.api.snapshot.memory import Snapshot
from selector.errors import AdpickError, ErrorReply, TooLarge
from selector.limits import MAX_BATCH, MAX_BATCH_REPLY_BYTES
from selector.policy.choice import Policy
from selector.policy.messages import Decision, SelectRequest

LARGE_BYTES = 64 * 1024  # A request of this size takes about a millisecond.
SLICE_S = 0.0005


class Codec[T](NamedTuple):
    """How an interface reads a request, and writes the entry of a batch's reply."""

    size: Callable[[T], int]
    read: Callable[[T], SelectRequest]
    write: Callable[[T, Decision | ErrorReply], bytes]


class TimeSlice:
    def __init__(self) -> None:
        self.ends_at = perf_counter() + SLICE_S

    async def pause_if_over(self) -> None:
        if perf_counter() > self.ends_at:
            await asyncio.sleep(0)
            self.ends_at = perf_counter() + SLICE_S


class SelectService:
    def __init__(self, snapshot: Snapshot, metrics: ServerMetrics) -> None:
        self._snapshot = snapshot
        self._policies = snapshot.policies
        self._decisions = metrics.decisions
        self._count_error = metrics.count_error

    def select(self, request: SelectRequest) -> Decision:
        decision = self._policy(request).select(request)
        self._decisions[decision.experiment] += 1
        return decision

    async def answer[T](self, codec: Codec[T], message: T) -> Decision:
        if codec.size(message) <= LARGE_BYTES:
            return self.select(codec.read(message))
        request = await asyncio.to_thread(codec.read, message)
        decision = await asyncio.to_thread(self._policy(request).select, request)
        self._decisions[decision.experiment] += 1
        return decision

    async def answer_batch[T](self, codec: Codec[T], messages: Sequence[T]) -> list[bytes]:
        """In the order of the messages, with an error in place of each that failed."""
        check_batch(messages)
        replies, room, time_slice = [], MAX_BATCH_REPLY_BYTES, TimeSlice()
        for message in messages:
            try:
                reply = codec.write(message, await self.answer(codec, message))
            except AdpickError as error:
                reply = codec.write(message, self._count_error(error))
            replies.append(reply)
            if (room := room - len(reply)) < 0:
                raise TooLarge(f"the reply would pass {MAX_BATCH_REPLY_BYTES:,} bytes: send fewer")
            await time_slice.pause_if_over()
        return replies

    def _policy(self, request: SelectRequest) -> Policy:
        name = request.experiment
        return self._policies.get(name) or self._snapshot.policy(str(name))


def check_batch(*lists: Sized) -> None:
    if (length := sum(map(len, lists))) > MAX_BATCH:
        raise TooLarge(f"a batch has at most {MAX_BATCH:,} entries, and this has {length:,}")
