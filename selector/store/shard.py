"""One shard's keys, and the one atomic step that changes them.

A shard's state is a function of the blocks folded into it. Its head says how many those are, and
every write first checks the head that the writer last saw. So a second owner, a repeated request
or a Redis that was rolled back can never count a block twice or skip one.
"""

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
from selector.store.connection import FORMAT, NEXT_STAMP, ShardKeys, Wiped, reaching

OUTCOMES = ("counted", "duplicate", "late", "orphan", "waiting", "rejected", "ignored")
_CHUNKS_PER_PAGE = 64
_SMALL_BYTES = 32_768
_MERGE_BYTES = 16 * 2**20  # At one time, so that counting hardly pauses.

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
        default_factory=lambda: dict.fromkeys(("read", *OUTCOMES), 0)
    )
    rebuilding: bool = False

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @staticmethod
    def decode(stored: bytes | None, rebuilding: bool = False) -> "Head":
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
    """What folding some blocks changed."""

    cursor: bytes
    cells: dict[int, AggregateRows] = field(default_factory=dict)  # By experiment number.
    chunks: dict[str, list[bytes]] = field(default_factory=dict)  # To append, by ledger.
    expired: dict[str, int] = field(default_factory=dict)  # How many chunks each ledger then drops.


class ShardStore:
    def __init__(self, redis: Any, settings: Settings, shard: int) -> None:
        self._redis = redis
        self._settings = settings
        self._keys = ShardKeys(settings.prefix, shard)
        self._script = redis.register_script(_COMMIT)
        self._sizes: dict[int, int] = {}
        self._merged_sizes: dict[int, int] = {}

    async def head(self, rebuilding: bool = False) -> Head:
        with reaching(self._settings):
            return Head.decode(await self._redis.get(self._keys["head"]), rebuilding)

    async def create(self, head: Head) -> None:
        with reaching(self._settings):
            await self._redis.set(self._keys["head"], head.encode(), nx=True)

    async def reset(self, head: Head) -> None:
        """Deletes the shard. Its head goes first, so nobody reads or writes what is half gone."""
        with reaching(self._settings):
            await self._redis.delete(self._keys["head"])
            keys = [key async for key in self._redis.scan_iter(self._keys["*"], count=10_000)]
            for start in range(0, len(keys), 1000):
                await self._redis.unlink(*keys[start : start + 1000])
        await self.create(head)

    async def cursor(self, rebuilding: bool) -> tuple[Head, bytes | None]:
        with reaching(self._settings):
            head, cursor = await self._redis.mget(self._keys["head"], self._keys["cursor"])
        return Head.decode(head, rebuilding), cursor

    async def chunks(self, ledger: str) -> AsyncIterator[bytes]:
        key, start = self._keys[f"ledger:{ledger}"], 0
        with reaching(self._settings):
            while page := await self._redis.lrange(key, start, start + _CHUNKS_PER_PAGE - 1):
                start += len(page)
                for chunk in page:
                    yield chunk

    async def changed(self, after: float) -> list[tuple[int, float]]:
        """The experiments whose counts moved after a stamp, each with its own."""
        with reaching(self._settings):
            found = await self._redis.zrangebyscore(
                self._keys["changed"], f"({after:.0f}", "+inf", withscores=True
            )
        return [(int(number), stamp) for number, stamp in found]

    async def read(self, numbers: Sequence[int]) -> tuple[Head, list[bytes]]:
        """The head, and each experiment's two strings of rows, as of one instant."""
        keys = [key for number in numbers for key in self._keys.tally(number)]
        with reaching(self._settings):
            head, *strings = await self._redis.mget(self._keys["head"], *keys)
        return Head.decode(head, rebuilding=True), [string or b"" for string in strings]

    async def commit(self, old: Head, new: Head, update: Update) -> None:
        """All or nothing, and safe to repeat after a lost reply."""
        keys, changed = self._keys, self._keys["changed"]
        writes: list[_Write] = [(keys["cursor"], b"SET", update.cursor)]
        for ledger, chunks in update.chunks.items():
            writes += [(keys[f"ledger:{ledger}"], b"RPUSH", chunk) for chunk in chunks]
        for ledger, count in update.expired.items():
            writes.append((keys[f"ledger:{ledger}"], b"LTRIM", b"%d" % count))
        for number, cells in update.cells.items():
            writes += self._cell_writes(b"APPEND", number, cells)
            writes.append((changed, b"ZADD", b"%d" % number))
        lengths = await self._write(old, new, writes)
        sizes = map(sum, zip(lengths[::2], lengths[1::2], strict=True))
        self._sizes = dict(zip(update.cells, sizes, strict=False))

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
        for experiment, *rows in zip(experiments, strings[::2], strings[1::2], strict=True):
            cells = AggregateRows.decode(experiment, *rows).merged(now, experiment.cuts)
            self._merged_sizes[experiment.number] = cells.size
            writes += self._cell_writes(b"SET", experiment.number, cells)
        await self._write(head, head, writes)

    def _cell_writes(self, command: bytes, number: int, cells: AggregateRows) -> list[_Write]:
        periods, replicates = self._keys.tally(number)
        return [
            (periods, command, encode(cells.periods)),
            (replicates, command, encode(cells.replicates)),
        ]

    async def _write(self, old: Head, new: Head, writes: Sequence[_Write]) -> list[int]:
        keys, parts = {self._keys["head"]: 1, self._keys["changed"]: 2}, []
        for key, command, value in writes:
            place = keys.setdefault(key, len(keys) + 1)
            parts += [command, _pack_key_and_length(place, len(value)), value]
        arguments = [old.encode(), new.encode(), b"".join(parts)]
        with reaching(self._settings):
            replies: list[int] | None = await self._script(list(keys), arguments)
        if not isinstance(replies, list):
            raise HeadMoved
        return replies
