"""The leader watches the pipeline as a whole: its lag, its dead letters and its flow."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from selector.errors import Unavailable
from selector.store.connection import Wiped
from selector.store.store import Progress, Store
from streams.alerter import Alerter

EVERY_S = 2  # Short beside the windows below.
# The thresholds of the alerts `lag`, `dead_letters` and `stalled`, as docs/operations.md has them.
LAG_S, REFUSED_S = 60, 15  # The second is for a Redis that is away, full or read-only.
SURGE_S, SURGE_LETTERS, SURGE_SHARE = 60, 100, 0.01
STALL_S, STALL_EVENTS = 120, 100


class ProgressSample(NamedTuple):
    at: float
    progress: Progress


class Watchdog:
    def __init__(self, store: Store, alerter: Alerter) -> None:
        self._store, self._alerter = store, alerter
        self._samples: deque[ProgressSample] = deque(maxlen=2 * STALL_S // EVERY_S + 2)
        self._answered_at = time.time()

    async def step(self) -> None:
        try:
            self._samples.append(ProgressSample(time.time(), await self._store.progress()))
            await self._store.check_writable()
        except Wiped:
            return  # The aggregator raises that alert.
        except Unavailable as error:
            if time.time() - self._answered_at > REFUSED_S:
                await self._alerter.send("lag", f"Nothing is being counted. {error}")
            return
        self._answered_at = time.time()
        for kind, message in troubles(self._samples):
            await self._alerter.send(kind, message)


def troubles(samples: Sequence[ProgressSample]) -> Iterator[tuple[str, str]]:
    """Each alert's kind and message, from samples in order of time."""
    now, progress = samples[-1]

    def since(seconds: float, name: str) -> int:
        earlier = [each for each in samples if each.at <= now - seconds] or [samples[0]]
        return progress.accounting[name] - earlier[-1].progress.accounting[name]

    behind_s = now - (progress.watermark or samples[0].at)
    if behind_s > LAG_S and now - samples[0].at > 5 * EVERY_S:
        yield "lag", f"Counting is {behind_s:,.0f} s behind the input topics."
    # Other traffic on a shared topic must neither dilute a surge nor hide a stall.
    letters, read = since(SURGE_S, "rejected"), since(SURGE_S, "read") - since(SURGE_S, "ignored")
    if letters >= max(SURGE_LETTERS, SURGE_SHARE * read):
        yield "dead_letters", f"{letters:,} of the last {read:,} events became dead letters."
    before = since(2 * STALL_S, "counted")
    if behind_s <= LAG_S and not since(STALL_S, "counted") and before >= STALL_EVENTS:
        yield "stalled", f"No event has counted for {STALL_S} s, after {before:,} just before."
