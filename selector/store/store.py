"""Redis as the rest of adpick sees it. Every method raises `Unavailable` if Redis cannot answer."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Self

from selector.bandit.counts.tally import Tally
from selector.experiments.experiment import Experiment
from selector.settings import Settings
from selector.store.aggregates import AggregateRows, Tallies
from selector.store.connection import TIMEOUT_S, check_writable, connect, redis_errors
from selector.store.feed import Feed, FeedStore, Result, TrendPoint
from selector.store.heartbeats import Heartbeats, Pulse
from selector.store.shard import Head, ShardStore, read_rows


@dataclass(frozen=True)
class Progress:
    accounting: dict[str, int]
    watermark: float  # Everything published before this time is counted. 0 while that is unknown.

    @classmethod
    def of(cls, heads: Sequence[Head]) -> Progress:
        totals = {name: sum(h.accounting[name] for h in heads) for name in heads[0].accounting}
        return cls(totals, min(head.watermark_ms for head in heads) / 1000)


class Store:
    def __init__(self, settings: Settings, timeout_s: float = TIMEOUT_S) -> None:
        self._settings = settings
        self._redis = connect(settings, timeout_s)
        self._feed = FeedStore(self._redis, settings.prefix)
        self._heartbeats = Heartbeats(self._redis, settings.prefix)
        self._shards: list[ShardStore] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._redis.aclose()

    def shard(self, shard: int) -> ShardStore:
        return ShardStore(self._redis, self._settings, shard)

    async def shards(self) -> list[ShardStore]:
        if not self._shards:
            self._shards = [self.shard(n) for n in range((await self.shard(0).head()).shards)]
        return self._shards

    async def progress(self) -> Progress:
        return Progress.of(await asyncio.gather(*(shard.head() for shard in await self.shards())))

    async def tally(self, experiment: Experiment, now: float) -> Tally:
        return (await self.tallies(experiment, now)).tally

    async def tallies(self, experiment: Experiment, now: float) -> Tallies:
        [rows], _ = await self.rows([experiment])
        return rows.tallies(experiment, now)

    async def rows(self, experiments: Sequence[Experiment]) -> tuple[list[AggregateRows], Progress]:
        """Every shard's rows for each experiment, and how far those rows go."""
        found, heads = await read_rows(await self.shards(), experiments)
        return found, Progress.of(heads)

    async def check_writable(self) -> None:
        await check_writable(self._redis, self._settings, len(await self.shards()))

    async def read_feed(self, cursor: int) -> Feed:
        with redis_errors(self._settings):
            return await self._feed.read(cursor)

    async def mirror(self, experiments: Sequence[Experiment]) -> None:
        with redis_errors(self._settings):
            await self._feed.mirror(experiments)

    async def stamp(self) -> int:
        """Redis's time in microseconds. Take it just before reading counts, and save with it."""
        with redis_errors(self._settings):
            return await self._feed.stamp()

    async def save(self, results: Sequence[Result], read_at: int) -> None:
        """Leaves out any that is of an older revision, or older counts, than what is stored."""
        with redis_errors(self._settings):
            await self._feed.save(results, read_at)

    async def summaries(self, names: Sequence[str]) -> list[bytes | None]:
        with redis_errors(self._settings):
            return await self._feed.summaries(names)

    async def trend(self, name: str) -> list[TrendPoint]:
        with redis_errors(self._settings):
            return await self._feed.trend(name)

    async def beat(self, owned: Collection[int], partitions: int, lag_s: float) -> None:
        with redis_errors(self._settings):
            await self._heartbeats.beat(owned, partitions, lag_s)

    async def pulse(self) -> Pulse | None:
        with redis_errors(self._settings):
            return await self._heartbeats.pulse()

    async def forget_experiments(self) -> None:
        """Deletes all but the shards: definitions, beliefs, summaries and trends."""
        with redis_errors(self._settings):
            keys = [key async for key in self._redis.scan_iter(self._key("*"), count=10_000)]
            for page in batched(keys, 1000, strict=False):
                await self._redis.unlink(*page)

    async def drop_old_reports(self) -> None:
        with redis_errors(self._settings):
            await self._feed.drop_old_reports()

    async def mirrored(self) -> int:
        """How many of the control topic's changes are known to be in Redis."""
        with redis_errors(self._settings):
            return int(await self._redis.get(self._key("mirrored")) or 0)

    async def set_mirrored(self, changes: int) -> None:
        with redis_errors(self._settings):
            await self._redis.set(self._key("mirrored"), changes)

    async def control_header(self) -> bytes | None:
        """What the control topic holds besides experiments, in case it loses records."""
        with redis_errors(self._settings):
            header: bytes | None = await self._redis.get(self._key("control"))
            return header

    async def set_control_header(self, header: bytes) -> None:
        with redis_errors(self._settings):
            await self._redis.set(self._key("control"), header)

    def _key(self, name: str) -> str:
        return f"{{{self._settings.prefix}}}:{name}"
