"""One shard's keys, and the one atomic step that changes them.

A shard's state is a function of the blocks applied to it. Its head says how many those are, and
every write is a compare-and-swap on the head. So a second owner, a repeated request or a Redis
that was rolled back can never count a block twice or skip one.
"""

import asyncio
import struct
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct

from selector.errors import AdpickError
from selector.experiments.experiment import Experiment
from selector.settings import Settings
from selector.store.aggregates import AggregateRows, encode
from selector.store.connection import FORMAT, NEXT_STAMP, Wiped, redis_errors

# What can become of an input record. docs/guarantees.md defines each.
DISPOSITIONS = ("counted", "duplicate", "late", "orphan", "waiting", "rejected", "ignored")
_SEGMENTS_PER_PAGE = 64  # A segment comes from one block, so a reply stays under 64 MB.
_SMALL_BYTES = 32_768  # Growth by less than this is not worth a merge's two round trips.
_MERGE_BYTES = 16 * 2**20  # The most to merge after one commit, so that counting hardly pauses.

# The shebang makes Redis refuse the whole script when memory is full, not fail half-way through.
# The writes come as one argument, because the client is slow to send thousands.
_COMMIT = f"""#!lua
{NEXT_STAMP}
local head = redis.call('GET', KEYS[1])
if head ~= ARGV[1] then
    return head == ARGV[2] and {{}} or false
end
local stamp, replies, at = next_stamp(KEYS[2]), {{}}, 1
while at <= #ARGV[3] do
    local command, key, value
    command, key, value, at = struct.unpack('<sI4I4c0', ARGV[3], at)
    if command == 'ZADD' then
        redis.call(command, KEYS[key], stamp, value)
    elseif command == 'LTRIM' then
        redis.call(command, KEYS[key], value, -1)
    elseif command == 'APPEND' then
        replies[#replies + 1] = redis.call(command, KEYS[key], value)
    else
        redis.call(command, KEYS[key], value)
    end
end
redis.call('SET', KEYS[1], ARGV[2])
return replies
"""
_pack_key_and_length = struct.Struct("<xII").pack
_Write = tuple[str, bytes, bytes]  # Key, command, value.


class HeadMoved(Exception):
    """Redis does not hold the state that this write builds on. Load the shard again."""


class Head(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    installation: str
    shards: int
    offset: int = 0  # Of the next block.
    watermark_ms: int = msgspec.field(default=0, name="read_to_ms")
    accounting: dict[str, int] = msgspec.field(
        default_factory=lambda: dict.fromkeys(("read", *DISPOSITIONS), 0)
    )
    rebuilding: bool = False

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @staticmethod
    def decode(stored: bytes | None, rebuilding: bool = False) -> Head:
        if stored is None:
            raise Wiped(
                "Redis holds no adpick state. If it was wiped, `adpick rebuild` restores it."
            )
        head = _heads.decode(stored)
        if head.format > FORMAT:
            raise AdpickError("Redis was written by a newer adpick: upgrade this one")
        if head.rebuilding and not rebuilding:
            raise Wiped("Redis is being rebuilt. If that stopped, run `adpick rebuild` again.")
        return head


_heads = msgspec.msgpack.Decoder(Head)


@dataclass
class Update:
    """What applying some blocks changed."""

    watermarks: bytes
    rows: dict[int, AggregateRows] = field(default_factory=dict)  # By experiment number.
    segments: dict[str, list[bytes]] = field(default_factory=dict)  # To append, by join state.
    expired: dict[str, int] = field(default_factory=dict)  # How many segments each then drops.


class ShardStore:
    def __init__(self, redis: Any, settings: Settings, shard: int) -> None:
        self.number = shard
        self._redis = redis
        self._settings = settings
        # The keys share a hash tag, so one script can write them all on a Redis Cluster.
        self._tag = f"{{{settings.prefix}:{shard}}}"
        self._script = redis.register_script(_COMMIT)
        self._sizes: dict[int, int] = {}
        self._merged_sizes: dict[int, int] = {}

    async def head(self, rebuilding: bool = False) -> Head:
        with redis_errors(self._settings):
            return Head.decode(await self._redis.get(self._key("head")), rebuilding)

    async def create(self, head: Head) -> None:
        with redis_errors(self._settings):
            await self._redis.set(self._key("head"), head.encode(), nx=True)

    async def reset(self, head: Head) -> None:
        """Deletes the shard. Its head goes first, so nobody reads or writes what is half gone."""
        with redis_errors(self._settings):
            await self._redis.delete(self._key("head"))
            keys = [key async for key in self._redis.scan_iter(self._key("*"), count=10_000)]
            for start in range(0, len(keys), 1000):
                await self._redis.unlink(*keys[start : start + 1000])
        await self.create(head)

    async def watermarks(self, rebuilding: bool) -> tuple[Head, bytes | None]:
        with redis_errors(self._settings):
            head, watermarks = await self._redis.mget(self._key("head"), self._key("cursor"))
        return Head.decode(head, rebuilding), watermarks

    async def segments(self, state: str) -> AsyncIterator[bytes]:
        key, start = self._key(f"ledger:{state}"), 0
        with redis_errors(self._settings):
            while page := await self._redis.lrange(key, start, start + _SEGMENTS_PER_PAGE - 1):
                start += len(page)
                for segment in page:
                    yield segment

    async def changed(self, after: float) -> list[tuple[int, float]]:
        """The experiments whose counts changed after a stamp, each with its latest stamp."""
        with redis_errors(self._settings):
            found = await self._redis.zrangebyscore(
                self._key("changed"), f"({after:.0f}", "+inf", withscores=True
            )
        return [(int(number), stamp) for number, stamp in found]

    async def read(self, numbers: Sequence[int]) -> tuple[Head, list[bytes]]:
        """The head, and each experiment's two strings of rows, as of one instant."""
        keys = [key for number in numbers for key in self._row_keys(number)]
        with redis_errors(self._settings):
            head, *strings = await self._redis.mget(self._key("head"), *keys)
        return Head.decode(head, rebuilding=True), [string or b"" for string in strings]

    async def commit(self, old: Head, new: Head, update: Update) -> None:
        """All or nothing, and safe to repeat after a lost reply."""
        changed = self._key("changed")
        writes: list[_Write] = [(self._key("cursor"), b"SET", update.watermarks)]
        for state, segments in update.segments.items():
            writes += [(self._key(f"ledger:{state}"), b"RPUSH", segment) for segment in segments]
        for state, count in update.expired.items():
            writes.append((self._key(f"ledger:{state}"), b"LTRIM", b"%d" % count))
        for number, rows in update.rows.items():
            writes += self._row_writes(b"APPEND", number, rows)
            writes.append((changed, b"ZADD", b"%d" % number))
        lengths = await self._write(old, new, writes)
        sizes = map(sum, zip(lengths[::2], lengths[1::2], strict=True))
        self._sizes = dict(zip(update.rows, sizes, strict=False))

    def overgrown(self) -> list[int]:
        """Some of the last commit's experiments whose rows have doubled since their last merge."""
        numbers, total = [], 0
        for number, size in self._sizes.items():
            if size > 2 * self._merged_sizes.get(number, 0) + _SMALL_BYTES and total < _MERGE_BYTES:
                numbers.append(number)
                total += size
        return numbers

    async def merge(self, head: Head, experiments: Sequence[Experiment], now: float) -> None:
        """Rewrites the experiments' rows as one for each period and arm. No total changes."""
        found, strings = await self.read([experiment.number for experiment in experiments])
        if found != head:
            raise HeadMoved
        writes = []
        for experiment, *stored in zip(experiments, strings[::2], strings[1::2], strict=True):
            rows = AggregateRows.decode(experiment, *stored).merged(now, experiment.cuts)
            self._merged_sizes[experiment.number] = rows.size
            writes += self._row_writes(b"SET", experiment.number, rows)
        await self._write(head, head, writes)

    def _key(self, name: str) -> str:
        return f"{self._tag}:{name}"

    def _row_keys(self, number: int) -> tuple[str, str]:
        return self._key(f"periods:{number}"), self._key(f"replicates:{number}")

    def _row_writes(self, command: bytes, number: int, rows: AggregateRows) -> list[_Write]:
        tables = zip(self._row_keys(number), (rows.periods, rows.replicates), strict=True)
        return [(key, command, encode(table)) for key, table in tables]

    async def _write(self, old: Head, new: Head, writes: Sequence[_Write]) -> list[int]:
        keys, parts = {self._key("head"): 1, self._key("changed"): 2}, []
        for key, command, value in writes:
            place = keys.setdefault(key, len(keys) + 1)
            parts += [command, _pack_key_and_length(place, len(value)), value]
        arguments = [old.encode(), new.encode(), b"".join(parts)]
        with redis_errors(self._settings):
            replies: list[int] | None = await self._script(list(keys), arguments)
        if not isinstance(replies, list):
            raise HeadMoved
        return replies


async def read_rows(
    shards: Sequence[ShardStore], experiments: Sequence[Experiment]
) -> tuple[list[AggregateRows], Sequence[Head]]:
    """Every shard's rows for each experiment, and the heads that say how far those rows go."""
    numbers = [experiment.number for experiment in experiments]
    reads = await asyncio.gather(*(shard.read(numbers) for shard in shards))
    heads, strings = zip(*reads, strict=True)
    if any(head.rebuilding for head in heads):
        raise Wiped("Redis is being rebuilt")
    joined = [b"".join(parts) for parts in zip(*strings, strict=True)]
    rows = zip(experiments, joined[::2], joined[1::2], strict=True)
    return [AggregateRows.decode(*each) for each in rows], heads
