"""The select that HTTP and gRPC share: find the policy, choose, count."""

import asyncio
from collections.abc import Callable, Sequence, Sized

from selector.api.metrics import ServerMetrics
from selector.api.snapshot.memory import Snapshot
from selector.errors import TooLarge
from selector.limits import MAX_BATCH, MAX_BATCH_REPLY_BYTES
from selector.policy.messages import Decision, SelectRequest


class SelectService:
    def __init__(self, snapshot: Snapshot, metrics: ServerMetrics) -> None:
        self._snapshot = snapshot
        self._policies = snapshot.policies
        self._decisions = metrics.decisions

    def select(self, request: SelectRequest) -> Decision:
        name = request.experiment
        decision = (self._policies.get(name) or self._snapshot.policy(str(name))).select(request)
        self._decisions[decision.experiment] += 1
        return decision


async def answer_batch[T](
    requests: Sequence[T], answer: Callable[[Sequence[T]], bytes], chunk_size: int
) -> list[bytes]:
    """Each chunk's encoded replies. Other requests run between chunks."""
    check_batch(requests)
    chunks = []
    size = 0
    for first in range(0, len(requests), chunk_size):
        if first:
            await asyncio.sleep(0)
        chunks.append(answer(requests[first : first + chunk_size]))
        size += len(chunks[-1])
        if size > MAX_BATCH_REPLY_BYTES:
            raise TooLarge(f"the reply would pass {MAX_BATCH_REPLY_BYTES:,} bytes: send fewer")
    return chunks


def check_batch(*lists: Sized) -> None:
    if (length := sum(map(len, lists))) > MAX_BATCH:
        raise TooLarge(f"a batch has at most {MAX_BATCH:,} entries, and this has {length:,}")
