"""Evaluators' heartbeats, one for each partition of their topic, timed by Redis's clock."""

from collections.abc import Collection
from typing import Any, NamedTuple

# A partition that nobody has ever owned is silent from the first beat for any other.
_BEAT = """#!lua flags=allow-oom
local now = redis.call('TIME')
local beat = string.format('%d.%06d %s', now[1], now[2], ARGV[2])
for partition = 0, ARGV[1] - 1 do
    redis.call('HSETNX', KEYS[1], partition, beat)
end
for i = 3, #ARGV do
    redis.call('HSET', KEYS[1], ARGV[i], beat)
end
"""
_READ = """#!lua flags=no-writes
return {redis.call('TIME'), redis.call('HVALS', KEYS[1])}
"""


class Pulse(NamedTuple):
    """Of the partition that is worst off."""

    silent_s: float
    lag_s: float  # How long new counts may have waited, silence included.


class Heartbeats:
    def __init__(self, redis: Any, prefix: str) -> None:
        self._keys = [f"{{{prefix}}}:evaluators"]
        self._beat, self._read = redis.register_script(_BEAT), redis.register_script(_READ)

    async def beat(self, owned: Collection[int], partitions: int, lag_s: float) -> None:
        await self._beat(self._keys, [partitions, lag_s, *owned])

    async def pulse(self) -> Pulse | None:
        """None if no evaluator has ever run."""
        (seconds, micros), stored = await self._read(self._keys)
        now = int(seconds) + int(micros) / 1e6
        beats = [(max(now - float(at), 0), float(lag)) for at, lag in map(bytes.split, stored)]
        return Pulse(max(beats)[0], max(map(sum, beats))) if beats else None
