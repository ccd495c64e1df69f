"""A whole shard, copied out of Redis at one instant, and put back."""

from itertools import batched

from msgspec import Struct
from msgspec.structs import replace

from selector.store.connection import redis_errors
from selector.store.shard import Head, ShardStore

_ITEMS_PER_CALL = 64  # A segment is under 1 MB, and an experiment's rows are a few.

# One script, so that no commit falls between two keys. DUMP would tie the copy to Redis's version.
_COPY = """#!lua flags=no-writes
local found, cursor = {string = {}, list = {}, zset = {}}, '0'
local reads = {string = {'GET'}, list = {'LRANGE', 0, -1}, zset = {'ZRANGE', 0, -1, 'WITHSCORES'}}
repeat
    local page = redis.call('SCAN', cursor, 'MATCH', ARGV[1] .. '*', 'COUNT', 10000)
    for _, key in ipairs(page[2]) do
        local kind = redis.call('TYPE', key).ok
        local value = redis.call(reads[kind][1], key, unpack(reads[kind], 2))
        table.insert(found[kind], {key:sub(#ARGV[1] + 1), value})
    end
    cursor = page[1]
until cursor == '0'
return {found.string, found.list, found.zset}
"""


class ShardCopy(Struct):
    """Keys are without their prefix, so a copy can be put back under another."""

    head: Head
    strings: dict[bytes, bytes]
    lists: dict[bytes, list[bytes]]
    sorted_sets: dict[bytes, list[bytes]]  # Members and scores, in turn.


class ShardCopier(ShardStore):
    async def copy(self) -> ShardCopy:
        with redis_errors(self._settings):
            found = await self._redis.eval(_COPY, 1, self._key("head"), self._key(""))
        strings, lists, sorted_sets = map(dict, found)
        return ShardCopy(Head.decode(strings.pop(b"head", None)), strings, lists, sorted_sets)

    async def put(self, copy: ShardCopy) -> None:
        """The head is marked as rebuilding until all else is there."""
        await self.delete()
        await self.create(partial := replace(copy.head, rebuilding=True))
        redis, tag = self._redis, self._key("").encode()
        with redis_errors(self._settings):
            for page in batched(copy.strings.items(), _ITEMS_PER_CALL, strict=False):
                await redis.mset({tag + name: value for name, value in page})
            for name, items in copy.lists.items():
                for segments in batched(items, _ITEMS_PER_CALL, strict=False):
                    await redis.rpush(tag + name, *segments)
            for name, items in copy.sorted_sets.items():
                await redis.zadd(tag + name, dict(zip(items[::2], items[1::2], strict=True)))
        await self._write(partial, copy.head, [])
