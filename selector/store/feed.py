"""What servers poll: each experiment's definition and belief, in the order that they changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from selector.bandit.belief import Belief
from selector.experiments.experiment import Experiment
from selector.store.beliefs import from_msgpack, to_msgpack
from selector.store.connection import NEXT_STAMP

_PAGE = 200  # Entries in a command. Redis runs one at a time, so a long one delays every client.
_EXPERIMENT, _BELIEF = b"e", b"b"  # An entry is one of these, then the experiment's name.

# Arguments come in threes: entry, revision, value. An older revision never replaces a newer one.
_PUBLISH = f"""#!lua
{NEXT_STAMP}
for i = 1, #ARGV, 3 do
    local entry, revision = ARGV[i], tonumber(ARGV[i + 1])
    if revision >= tonumber(redis.call('HGET', KEYS[3], entry) or 0) then
        redis.call('HSET', KEYS[3], entry, ARGV[i + 1])
        redis.call('HSET', KEYS[2], entry, ARGV[i + 2])
        redis.call('ZADD', KEYS[1], next_stamp(KEYS[1]), entry)
    end
end
"""


@dataclass(frozen=True)
class Feed:
    cursor: int  # The stamp of the last change. The next read starts after it.
    experiments: list[Experiment]
    beliefs: dict[str, Belief]


class FeedStore:
    def __init__(self, redis: Any, prefix: str) -> None:
        self._redis = redis
        self._keys = [f"{{{prefix}}}:feed:{name}" for name in ("order", "values", "revisions")]
        self._script = redis.register_script(_PUBLISH)

    async def publish(
        self, experiments: Sequence[Experiment], beliefs: Mapping[str, Belief]
    ) -> None:
        entries = [
            (_EXPERIMENT + each.name.encode(), each.revision, msgspec.json.encode(each))
            for each in experiments
        ] + [(_BELIEF + name.encode(), 0, to_msgpack(each)) for name, each in beliefs.items()]
        for start in range(0, len(entries), _PAGE):
            page = entries[start : start + _PAGE]
            await self._script(self._keys, [part for entry in page for part in entry])

    async def read(self, cursor: int) -> Feed:
        changed = await self._redis.zrangebyscore(
            self._keys[0], f"({cursor}", "+inf", withscores=True
        )
        feed = Feed(int(changed[-1][1]) if changed else cursor, [], {})
        for start in range(0, len(changed), _PAGE):
            entries = [entry for entry, _ in changed[start : start + _PAGE]]
            values = await self._redis.hmget(self._keys[1], entries)
            for entry, value in zip(entries, values, strict=True):
                if value and entry.startswith(_BELIEF):
                    feed.beliefs[entry[1:].decode()] = from_msgpack(value)
                elif value:
                    feed.experiments.append(msgspec.json.decode(value, type=Experiment))
        return feed
