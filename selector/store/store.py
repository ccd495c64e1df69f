"""Redis as the rest of adpick sees it. Every method raises `Unavailable` if Redis cannot answer."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
from msgspec import Struct

from selector.bandit.belief import Belief
from selector.bandit.counts.tally import Tally
from selector.experiments.experiment import Experiment
from selector.settings import Settings
from selector.store.aggregates import AggregateRows, Tallies
from selector.store.connection import TIMEOUT_S, connect, redis_errors
from selector.store.feed import Feed, FeedStore
from selector.store.shard import Head, ShardStore, read_rows

_TREND_POINTS = 1000  # About one for each pixel of a chart's width.


@dataclass(frozen=True)
class Progress:
    accounting: dict[str, int]
    watermark: float  # Everything published before this time is counted. 0 while that is unknown.

    @classmethod
    def of(cls, heads: Sequence[Head]) -> Progress:
        totals = {name: sum(h.accounting[name] for h in heads) for name in heads[0].accounting}
        return cls(totals, min(head.watermark_ms for head in heads) / 1000)


class TrendPoint(Struct):
    ts: float
    pbest: list[float]
    probability: list[float]


class Store:
    def __init__(self, settings: Settings, timeout_s: float = TIMEOUT_S) -> None:
        self._settings = settings
        self._redis = connect(settings, timeout_s)
        self._feed = FeedStore(self._redis, settings.prefix)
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

    async def read_feed(self, cursor: int) -> Feed:
        with redis_errors(self._settings):
            return await self._feed.read(cursor)

    async def mirror(self, experiments: Sequence[Experiment]) -> None:
        with redis_errors(self._settings):
            await self._feed.publish(experiments, {})

    async def publish_beliefs(self, beliefs: Mapping[str, Belief]) -> None:
        with redis_errors(self._settings):
            await self._feed.publish([], beliefs)

    async def mirrored(self) -> int:
        """How many of the control topic's changes are known to be in Redis."""
        with redis_errors(self._settings):
            return int(await self._redis.get(self._key("mirrored")) or 0)

    async def set_mirrored(self, changes: int) -> None:
        with redis_errors(self._settings):
            await self._redis.set(self._key("mirrored"), changes)

    async def reports(self) -> dict[str, bytes]:
        with redis_errors(self._settings):
            saved = await self._redis.hgetall(self._key("reports"))
        return {name.decode(): report for name, report in saved.items()}

    async def save_reports(
        self, reports: Mapping[str, bytes], points: Mapping[str, TrendPoint]
    ) -> None:
        with redis_errors(self._settings):
            pipeline = self._redis.pipeline(transaction=False)
            if reports:
                pipeline.hset(self._key("reports"), mapping=reports)
            for name, point in points.items():
                pipeline.rpush(self._key(f"trend:{name}"), msgspec.msgpack.encode(point))
                pipeline.ltrim(self._key(f"trend:{name}"), -_TREND_POINTS, -1)
            await pipeline.execute()

    async def trend(self, name: str) -> list[TrendPoint]:
        with redis_errors(self._settings):
            points = await self._redis.lrange(self._key(f"trend:{name}"), 0, -1)
        return [msgspec.msgpack.decode(point, type=TrendPoint) for point in points]

    def _key(self, name: str) -> str:
        return f"{{{self._settings.prefix}}}:{name}"
