"""One shard's keys, and the one atomic step that changes them.

A shard's state is a function of the blocks applied to it. Its head says how many those are, and
every write is a compare-and-swap on the head. So a second owner, a repeated request or a Redis
that was rolled back can never count a block twice or skip one.
"""

import asyncio
import struct
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched, repeat
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from selector.errors import AdpickError
from selector.experiments.experiment import Experiment
from selector.settings import Settings
from selector.store.aggregates import AggregateRows
from selector.store.connection import NEXT_STAMP, Wiped, redis_errors
from selector.store.counts.format_1 import upgraded
from selector.store.counts.merging import merge_key, merged
from selector.store.counts.rows import Stored

FORMAT = 2

# What can become of an input record. docs/guarantees.md defines each.
DISPOSITIONS = ("counted", "duplicate", "late", "orphan", "waiting", "rejected", "ignored")
# A segment comes from one block, so a reply of 64 is under 64 MB. Small ones are read by more.
_SEGMENTS_PER_PAGE, _SMALL_SEGMENTS_PER_PAGE, _SMALL_PAGE_BYTES = 64, 256, 2**16
_WITNESSES = 8  # The shards whose counts a merge looks at, besides its own.
_SMALL_BYTES = 32_768  # Growth by less than this is not worth a merge's two round trips.
_MERGE_BYTES = 16 * 2**20  # The most to merge after one commit, so that counting hardly pauses.
_MERGE_BATCH_BYTES = 2**21
_UPGRADE_BATCH = 16  # Experiments, of perhaps megabytes each.
_KEYS_PER_CALL = 1000
_ROW_KEYS, _OLD_ROW_KEYS = ("counts", "sums"), ("periods", "replicates")  # The fields of `Stored`.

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
        local scored = {{}}
        for member in value:gmatch('%d+') do
            scored[#scored + 1] = stamp
            scored[#scored + 1] = member
        end
        redis.call(command, KEYS[key], unpack(scored))
    elseif command == 'LTRIM' then
        redis.call(command, KEYS[key], value, -1)
    elseif command == 'DEL' then
        redis.call(command, KEYS[key])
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
    upgrading: bool | UnsetType = UNSET  # Some experiments' rows are still in format 1.

    @property
    def has_old_rows(self) -> bool:
        return self.format < FORMAT or self.upgrading is True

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
    rows: dict[int, Stored] = field(default_factory=dict)  # By experiment number.
    segments: dict[str, list[bytes]] = field(default_factory=dict)  # To append, by join state.
    expired: dict[str, int] = field(default_factory=dict)  # How many segments each then drops.
    orphans: bytes | None = None  # The shard's whole table, if it has changed.


class Reading(NamedTuple):
    """As of one instant."""

    head: Head
    rows: list[Stored]
    orphans: bytes


class ShardStore:
    def __init__(self, redis: Any, settings: Settings, shard: int) -> None:
        self.number = shard
        self._redis = redis
        self._settings = settings
        self._tag = _tag(settings, shard)
        self._script = redis.register_script(_COMMIT)
        self._sizes: dict[int, int] = {}
        self._merged_sizes: dict[int, int] = {}

    async def head(self, rebuilding: bool = False) -> Head:
        with redis_errors(self._settings):
            return Head.decode(await self._redis.get(self._key("head")), rebuilding)

    async def create(self, head: Head) -> None:
        with redis_errors(self._settings):
            await self._redis.set(self._key("head"), head.encode(), nx=True)

    async def delete(self) -> None:
        """The head goes first, so nobody reads or writes what is half gone."""
        with redis_errors(self._settings):
            await self._redis.delete(self._key("head"))
            keys = [key async for key in self._redis.scan_iter(self._key("*"), count=10_000)]
            for start in range(0, len(keys), 1000):
                await self._redis.unlink(*keys[start : start + 1000])

    async def progress(self, rebuilding: bool) -> tuple[Head, bytes | None, bytes]:
        """The head, the watermarks and the table of orphans."""
        with redis_errors(self._settings):
            head, watermarks, orphans = await self._redis.mget(
                [self._key(name) for name in ("head", "cursor", "orphans")]
            )
        return Head.decode(head, rebuilding), watermarks, orphans or b""

    async def segments(self, state: str) -> AsyncIterator[list[bytes]]:
        key, start, count = self._key(f"ledger:{state}"), 0, _SEGMENTS_PER_PAGE
        with redis_errors(self._settings):
            while page := await self._redis.lrange(key, start, start + count - 1):
                start += len(page)
                small = sum(map(len, page)) < _SMALL_PAGE_BYTES
                count = _SMALL_SEGMENTS_PER_PAGE if small else _SEGMENTS_PER_PAGE
                yield page

    async def changed(self, after: float) -> list[tuple[int, float]]:
        """The experiments whose counts changed after a stamp, each with its latest stamp."""
        with redis_errors(self._settings):
            found = await self._redis.zrangebyscore(
                self._key("changed"), f"({after:.0f}", "+inf", withscores=True
            )
        return [(int(number), stamp) for number, stamp in found]

    async def read(self, experiments: Sequence[Experiment], old_too: bool = False) -> Reading:
        names = (*_ROW_KEYS, *_OLD_ROW_KEYS) if old_too else _ROW_KEYS
        keys = [f"{self._tag}:{name}:{each.number}" for each in experiments for name in names]
        with redis_errors(self._settings):
            stored, orphans, *strings = await self._redis.mget(
                [self._key("head"), self._key("orphans"), *keys]
            )
        head = Head.decode(stored, rebuilding=True)
        if head.has_old_rows and not old_too:
            return await self.read(experiments, old_too=True)
        rows = [
            Stored(a or b"", b or b"") for a, b in zip(strings[::2], strings[1::2], strict=True)
        ]
        if old_too:
            old = map(upgraded, experiments, rows[1::2], repeat(head.watermark_ms // 1000))
            rows = [new.followed_by(each) for new, each in zip(rows[::2], old, strict=True)]
        return Reading(head, rows, orphans or b"")

    async def commit(self, old: Head, new: Head, update: Update) -> None:
        """All or nothing, and safe to repeat after a lost reply."""
        writes: list[_Write] = [(self._key("cursor"), b"SET", update.watermarks)]
        if update.orphans is not None:
            writes.append((self._key("orphans"), b"SET", update.orphans))
        for state, segments in update.segments.items():
            writes += [(self._key(f"ledger:{state}"), b"RPUSH", segment) for segment in segments]
        for state, count in update.expired.items():
            writes.append((self._key(f"ledger:{state}"), b"LTRIM", b"%d" % count))
        appended = []
        for number, rows in update.rows.items():
            for name, string in zip(_ROW_KEYS, rows, strict=True):
                if string:
                    writes.append((f"{self._tag}:{name}:{number}", b"APPEND", string))
                    appended.append(number)
        for numbers in batched(update.rows, _KEYS_PER_CALL, strict=False):
            writes.append((self._key("changed"), b"ZADD", b"%d " * len(numbers) % numbers))
        self._sizes = defaultdict(int)
        for number, length in zip(appended, await self._write(old, new, writes), strict=False):
            self._sizes[number] += length

    def overgrown(self) -> list[int]:
        """Some of the last commit's experiments whose rows have doubled since their last merge."""
        numbers, total = [], 0
        for number, size in self._sizes.items():
            if size > 2 * self._merged_sizes.get(number, 0) + _SMALL_BYTES and total < _MERGE_BYTES:
                numbers.append(number)
                total += size
        return numbers

    async def merge(self, head: Head, experiments: Sequence[Experiment]) -> None:
        """Rewrites the experiments' rows as one for each period and arm. No total changes."""
        for batch in self._batches(experiments):
            witnesses = set(range(min(head.shards, _WITNESSES))) - {self.number}
            others = await asyncio.gather(*(self._counts_on(shard, batch) for shard in witnesses))
            ours = await self.read(batch)
            if ours.head != head:
                raise HeadMoved
            theirs = [[each[n] for each in others] for n in range(len(batch))]
            await self._replace(head, batch, merged(batch, ours.rows, theirs))

    async def upgrade(self, head: Head, experiments: Mapping[int, Experiment]) -> Head:
        """Rewrites the rows of format 1. The head changes first, which stops the older release."""
        upgrading = replace(head, format=FORMAT, upgrading=True)
        await self._write(head, upgrading, [])
        counted = [experiments[n] for n, _ in await self.changed(0) if n in experiments]
        for batch in batched(counted, _UPGRADE_BATCH, strict=False):
            found = await self.read(batch, old_too=True)
            await self._replace(upgrading, batch, found.rows)
        await self._write(upgrading, head := replace(upgrading, upgrading=UNSET), [])
        return head

    async def free(self, numbers: Sequence[int]) -> None:
        """Deletes all that deleted experiments have counted."""
        with redis_errors(self._settings):
            for batch in batched(numbers, _KEYS_PER_CALL, strict=False):
                names = (*_ROW_KEYS, *_OLD_ROW_KEYS)
                await self._redis.unlink(
                    *(self._key(f"{name}:{n}") for n in batch for name in names)
                )
                await self._redis.zrem(self._key("changed"), *batch)
        for number in numbers:
            self._merged_sizes.pop(number, None)

    def _key(self, name: str) -> str:
        return f"{self._tag}:{name}"

    def _batches(self, experiments: Sequence[Experiment]) -> Iterator[Sequence[Experiment]]:
        """Of like size, since a batch's periods are padded to its longest."""
        alike: dict[tuple[int, object], list[Experiment]] = defaultdict(list)
        for each in experiments:
            size = self._sizes.get(each.number, _MERGE_BATCH_BYTES)
            alike[size.bit_length(), merge_key(each)].append(each)
        for (bits, _), group in alike.items():
            yield from batched(group, max(_MERGE_BATCH_BYTES >> bits, 1), strict=False)

    async def _counts_on(self, shard: int, experiments: Sequence[Experiment]) -> list[bytes]:
        keys = [f"{_tag(self._settings, shard)}:{_ROW_KEYS[0]}:{e.number}" for e in experiments]
        with redis_errors(self._settings):
            return [string or b"" for string in await self._redis.mget(keys)]

    async def _replace(
        self, head: Head, experiments: Sequence[Experiment], rows: Sequence[Stored]
    ) -> None:
        writes: list[_Write] = []
        for experiment, stored in zip(experiments, rows, strict=True):
            self._merged_sizes[experiment.number] = stored.size
            strings = dict(zip(_ROW_KEYS, stored, strict=True))
            strings |= dict.fromkeys(_OLD_ROW_KEYS if head.has_old_rows else (), b"")
            writes += [
                (self._key(f"{name}:{experiment.number}"), b"SET" if string else b"DEL", string)
                for name, string in strings.items()
            ]
        await self._write(head, head, writes)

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
    readings = await asyncio.gather(*(shard.read(experiments) for shard in shards))
    heads, rows, tables = zip(*readings, strict=True)
    if any(head.rebuilding for head in heads):
        raise Wiped("Redis is being rebuilt")
    orphans = b"".join(tables)
    return [AggregateRows(stored, orphans) for stored in zip(*rows, strict=True)], heads


def _tag(settings: Settings, shard: int) -> str:
    """A shard's keys share a hash tag, so one script can write them all on a Redis Cluster."""
    return f"{{{settings.prefix}:{shard}}}"
