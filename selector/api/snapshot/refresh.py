"""Keeps a snapshot current from Redis."""

import asyncio
import time

import structlog

from selector.api.snapshot.memory import Snapshot
from selector.errors import Unavailable
from selector.store.store import Store

log = structlog.get_logger()

_POLL_S = 0.025  # A small part of the 200 ms in which a click should change the probabilities.
_QUIET_POLL_S = 0.06  # After _QUIET_AFTER_S with no change. An idle server takes 1% of a core.
_QUIET_AFTER_S = 2
_REST_PER_BUILD = 12  # Resting this many times as long holds large rebuilds to 8% of a core.
_RETRY_S = 0.25  # While Redis is failing.


class Refresher:
    def __init__(self, snapshot: Snapshot, store: Store) -> None:
        self._snapshot = snapshot
        self._store = store
        self._cursor = 0
        self._polled = asyncio.Event()
        self.fault: str | None = None

    async def refresh(self) -> None:
        try:
            feed = await self._store.read_feed(self._cursor)
        except Unavailable as error:
            if self.fault is None:
                log.warning("cannot refresh the snapshot", cause=str(error))
            # Redis may come back with other contents.
            self._cursor, self.fault = 0, str(error)
            return
        if self.fault is not None:
            log.info("the snapshot is current again")
        self._cursor, self.fault = feed.cursor, None
        self._snapshot.update_experiments(feed.experiments)
        self._snapshot.update_flags(feed.flags)
        self._snapshot.update_beliefs(feed.beliefs, time.time())

    async def run(self) -> None:
        changed_at = time.monotonic()
        while True:
            changes = self._snapshot.changes
            quiet = time.monotonic() - changed_at > _QUIET_AFTER_S
            await asyncio.sleep(_RETRY_S if self.fault else _QUIET_POLL_S if quiet else _POLL_S)
            await self.refresh()
            self._snapshot.advance_ramps(time.time())
            self._polled.set()
            if self._snapshot.changes != changes:
                changed_at = time.monotonic()

    async def rebuild(self) -> None:
        """Rebuilds the large policies that are stale."""
        while True:
            await self._polled.wait()
            self._polled.clear()
            spent_s = await self._snapshot.rebuild_one()
            if spent_s:
                self._polled.set()  # Others may be waiting.
                await asyncio.sleep(spent_s * _REST_PER_BUILD)
