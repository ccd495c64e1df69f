"""The leader watches the pipeline as a whole: its lag, its dead letters and its flow."""

import asyncio
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from selector.errors import Unavailable
from selector.store.connection import Wiped
from selector.store.store import Progress
from streams.wiring import Wiring

EVERY_S = 2
LAG_S = 60
SURGE_S, SURGE_LETTERS, SURGE_SHARE = 60, 100, 0.01
STALL_S, STALL_EVENTS = 120, 100


class ProgressSample(NamedTuple):
    at: float
    progress: Progress


async def run_watchdog(wiring: Wiring) -> None:
    """Until this worker no longer leads."""
    readings: deque[ProgressSample] = deque(maxlen=2 * STALL_S // EVERY_S + 2)
    answered_at = time.time()
    while wiring.leading:
        await asyncio.sleep(EVERY_S)
        try:
            readings.append(ProgressSample(time.time(), await wiring.store.progress()))
        except Wiped:
            continue  # Fold has said so.
        except Unavailable as error:
            if time.time() - answered_at > LAG_S:
                await wiring.alarms.sound("lag", f"Nothing is being counted. {error}")
            continue
        answered_at = time.time()
        for kind, message in troubles(readings):
            await wiring.alarms.sound(kind, message)


def troubles(readings: Sequence[ProgressSample]) -> Iterator[tuple[str, str]]:
    """Each alert's kind and message, from readings in order of time."""
    now, progress = readings[-1]

    def since(seconds: float, outcome: str) -> int:
        earlier = [each for each in readings if each.at <= now - seconds] or [readings[0]]
        return progress.accounting[outcome] - earlier[-1].progress.accounting[outcome]

    behind_s = now - (progress.watermark or readings[0].at)
    if behind_s > LAG_S and now - readings[0].at > 5 * EVERY_S:
        yield "lag", f"Counting is {behind_s:,.0f} s behind the input topics."
    # Other traffic on a shared topic must neither dilute a surge nor hide a stall.
    letters, read = since(SURGE_S, "rejected"), since(SURGE_S, "read") - since(SURGE_S, "ignored")
    if letters >= max(SURGE_LETTERS, SURGE_SHARE * read):
        yield "dead_letters", f"{letters:,} of the last {read:,} events became dead letters."
    before = since(2 * STALL_S, "counted")
    if behind_s <= LAG_S and not since(STALL_S, "counted") and before >= STALL_EVENTS:
        yield "stalled", f"No event has counted for {STALL_S} s, after {before:,} just before."
