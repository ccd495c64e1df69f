"""The select that HTTP and gRPC share: find the policy, choose, count.

One event loop answers every caller, so no request may hold it for long. A large request is read
and decided in a thread, and a batch pauses after each time slice.
"""

import asyncio
from collections.abc import Callable, Sequence, Sized
from time import perf_counter
from typing import NamedTuple

from selector.api.access import Caller
from selector.api.adoption import Adopter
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
    def __init__(self, snapshot: Snapshot, adopter: Adopter, metrics: ServerMetrics) -> None:
        self._snapshot = snapshot
        self._adopter = adopter
        self._policies = snapshot.policies
        self._decisions = metrics.decisions
        self._count_error = metrics.count_error

    def select(self, request: SelectRequest, caller: Caller) -> Decision:
        decision = self._policy(request, caller).select(request)
        self._decisions[decision.experiment] += 1
        return decision

    async def answer[T](self, codec: Codec[T], message: T, caller: Caller) -> Decision:
        if codec.size(message) <= LARGE_BYTES:
            return self.select(codec.read(message), caller)
        request = await asyncio.to_thread(codec.read, message)
        decision = await asyncio.to_thread(self._policy(request, caller).select, request)
        self._decisions[decision.experiment] += 1
        return decision

    async def answer_batch[T](
        self, codec: Codec[T], messages: Sequence[T], caller: Caller
    ) -> list[bytes]:
        """In the order of the messages, with an error in place of each that failed."""
        check_batch(messages)
        replies, room, time_slice = [], MAX_BATCH_REPLY_BYTES, TimeSlice()
        for message in messages:
            try:
                reply = codec.write(message, await self.answer(codec, message, caller))
            except AdpickError as error:
                reply = codec.write(message, self._count_error(error))
            replies.append(reply)
            if (room := room - len(reply)) < 0:
                raise TooLarge(f"the reply would pass {MAX_BATCH_REPLY_BYTES:,} bytes: send fewer")
            await time_slice.pause_if_over()
        return replies

    def _policy(self, request: SelectRequest, caller: Caller) -> Policy:
        name, arms = request.experiment, request.arms
        if caller.experiments is not None:
            caller.require(str(name))
        policy = self._policies.get(name)
        if policy and not (arms and policy.lacking(arms)):
            return policy
        return self._adopting(str(name), arms or (), caller)

    def _adopting(self, name: str, arms: Sequence[str | int], caller: Caller) -> Policy:
        """Arms that a template refuses fail the request only if no other can serve it."""
        adopter, snapshot = self._adopter, self._snapshot
        try:
            policy = adopter.adopt(name, arms, caller.name)
        except AdpickError as error:
            policy = adopter.provisional(name)
            if policy is None and name in snapshot.experiments:
                policy = snapshot.policy(name)
            if policy is None or len(policy.lacking(arms)) == len(arms):
                raise
            self._count_error(error)
        return policy or adopter.provisional(name) or snapshot.policy(name)


def check_batch(*lists: Sized) -> None:
    if (length := sum(map(len, lists))) > MAX_BATCH:
        raise TooLarge(f"a batch has at most {MAX_BATCH:,} entries, and this has {length:,}")
