"""Keeps a snapshot current from Redis."""

import asyncio
import time

import structlog

from selector.api.snapshot import Snapshot
from selector.errors import Unavailable
from selector.store.store import Store

log = structlog.get_logger()

_POLL_S = 0.025
_SLOWEST_POLL_S = 0.1
_REST_PER_BUILD = 20  # Resting this many times as long holds rebuilding to 5% of the time.
_RETRY_S = 0.25


class Refresher:
    def __init__(self, snapshot: Snapshot, store: Store) -> None:
        self._snapshot = snapshot
        self._store = store
        self._cursor = 0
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
        self._snapshot.update(feed.experiments)
        self._snapshot.learn(feed.beliefs, time.time())

    async def run(self) -> None:
        rest_s = _POLL_S
        while True:
            built_s = self._snapshot.building_s
            await asyncio.sleep(_RETRY_S if self.fault else rest_s)
            await self.refresh()
            self._snapshot.advance_ramps(time.time())
            busy_s = self._snapshot.building_s - built_s
            rest_s = min(max(busy_s * _REST_PER_BUILD, _POLL_S), _SLOWEST_POLL_S)
