"""What servers poll: each experiment's definition, belief and flags, in the order of their changes.

Evaluators can overlap, and one may be cut off from Kafka. So what an evaluator has worked out is
written only if it is of the definition that Redis holds, and of counts read later than those behind
the value that it replaces.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched, chain
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from selector.bandit.belief import Belief
from selector.experiments.delta import brief
from selector.experiments.experiment import Experiment, shared
from selector.store.beliefs import Beliefs, encode_beliefs
from selector.store.connection import NEXT_STAMP

_PAGE = 200  # Entries in a command. Redis runs one at a time, so a long one delays every client.
_EXPERIMENT, _BELIEF, _FLAGS = b"ebf"  # An entry is one of these, then the experiment's name.
_TREND_POINTS = 1000  # About one for each pixel of a chart's width.
TOMBSTONE_S = 86_400  # How long a deletion is remembered, against a slower copy of the experiment.

_KEYS = ("order", "values", "revisions", "created", "read", "summaries", "deleted")
# The keys of trends follow these. Each experiment's arguments begin with its name and version.
_PRELUDE = f"""#!lua
{NEXT_STAMP}
local {", ".join(_KEYS)} = unpack(KEYS, 1, {len(_KEYS)})
local now = tonumber(next_stamp(order))
local stamp = now

local function publish(entry, value)
    if redis.call('HGET', values, entry) ~= value then
        redis.call('HSET', values, entry, value)
        redis.call('ZADD', order, string.format('%.0f', stamp), entry)
        stamp = stamp + 1
    end
end

-- How far this version is ahead of the stored one, and whether it is another experiment's.
local function compare(name, created_at, revision)
    local known = tonumber(redis.call('HGET', created, name) or created_at)
    if known ~= tonumber(created_at) then
        return created_at - known, true
    end
    return revision - (redis.call('HGET', revisions, 'e' .. name) or -1), false
end
"""

_MIRROR = f"""{_PRELUDE}
for _, name in ipairs(redis.call(
    'ZRANGE', deleted, 0, now - {TOMBSTONE_S}e6, 'BYSCORE', 'LIMIT', 0, {2 * _PAGE}
)) do
    redis.call('ZREM', deleted, name)
    redis.call('ZREM', order, 'e' .. name)
    redis.call('HDEL', values, 'e' .. name)
    redis.call('HDEL', revisions, 'e' .. name)
    redis.call('HDEL', created, name)
end
for i = 1, #ARGV / 5 do
    local name, created_at, revision, definition, is_deleted = unpack(ARGV, 5 * i - 4, 5 * i)
    local ahead, is_another = compare(name, created_at, revision)
    if ahead >= 0 then
        if is_another or is_deleted == '1' then
            redis.call('ZREM', order, 'b' .. name, 'f' .. name)
            redis.call('HDEL', values, 'b' .. name, 'f' .. name)
            redis.call('HDEL', revisions, 'b' .. name)
            redis.call('HDEL', read, 'b' .. name, 's' .. name)
            redis.call('HDEL', summaries, name)
            redis.call('UNLINK', KEYS[{len(_KEYS)} + i])
            redis.call('ZREM', deleted, name)
        end
        if is_deleted == '1' then
            redis.call('ZADD', deleted, now, name)
        end
        redis.call('HSET', created, name, created_at)
        redis.call('HSET', revisions, 'e' .. name, revision)
        publish('e' .. name, definition)
    end
end
"""

# Returns the places of the experiments whose definitions Redis does not have yet.
_SAVE = f"""{_PRELUDE}
local read_at, unknown, trend = ARGV[#ARGV], {{}}, {len(_KEYS)}

-- A stamp from the future was given by another Redis's clock, before a failover.
local function is_newest(entry)
    local other = tonumber(redis.call('HGET', read, entry) or 0)
    return (other <= tonumber(read_at) or other > now) and redis.call('HSET', read, entry, read_at)
end

for i = 1, (#ARGV - 1) / 7 do
    local name, created_at, revision, belief, flags, summary, point = unpack(ARGV, 7 * i - 6, 7 * i)
    local ahead = compare(name, created_at, revision)
    if point ~= '' then
        trend = trend + 1
    end
    if ahead > 0 then
        unknown[#unknown + 1] = i - 1
    end
    if ahead == 0 and belief ~= '' and is_newest('b' .. name) then
        publish('b' .. name, belief)
    end
    if ahead == 0 and flags ~= '' and is_newest('s' .. name) then
        publish('f' .. name, flags)
        redis.call('HSET', summaries, name, summary)
        if point ~= '' then
            redis.call('RPUSH', KEYS[trend], point)
            redis.call('LTRIM', KEYS[trend], -{_TREND_POINTS}, -1)
        end
    end
end
return unknown
"""
_STAMP = f"#!lua flags=no-writes\n{NEXT_STAMP}\nreturn next_stamp(KEYS[1])"


class Flags(Struct, frozen=True, array_like=True, gc=False):
    """What a list filters by, beyond the definition."""

    measuring: bool = True
    warnings: tuple[str, ...] = ()


class TrendPoint(Struct):
    ts: float
    pbest: list[float]
    probability: list[float]


class Result(NamedTuple):
    """Of an evaluation. The summary and the point are saved only together with the flags."""

    experiment: Experiment
    belief: Belief | None = None
    flags: Flags | None = None
    summary: bytes = b""
    point: TrendPoint | None = None


@dataclass
class Feed:
    cursor: int  # The stamp of the last change. The next read starts after it.
    experiments: list[Experiment] = field(default_factory=list)
    beliefs: Beliefs = field(default_factory=Beliefs)
    flags: dict[str, Flags] = field(default_factory=dict)


_decode_experiment = msgspec.json.Decoder(Experiment).decode
_decode_flags = functools.lru_cache(256)(msgspec.msgpack.Decoder(Flags).decode)  # Most are equal.


class FeedStore:
    def __init__(self, redis: Any, prefix: str) -> None:
        self._redis, self._tag = redis, f"{{{prefix}}}"
        self._keys = {name: f"{self._tag}:feed:{name}" for name in _KEYS}
        self._mirror, self._save, self._stamp = map(redis.register_script, (_MIRROR, _SAVE, _STAMP))

    async def mirror(self, experiments: Sequence[Experiment]) -> None:
        """An older version never replaces a newer one. A tombstone frees the name's other data."""
        for page in batched(experiments, _PAGE, strict=False):
            rows = [
                (e.name, *e.version, msgspec.json.encode(briefly(e)), int(e.deleted)) for e in page
            ]
            await self._run(self._mirror, rows, [each.name for each in page])

    async def stamp(self) -> int:
        return int(await self._stamp([self._keys["order"]]))

    async def drop_old_reports(self) -> None:
        """Format 1 kept every experiment's last report, where there is now a summary."""
        await self._redis.unlink(f"{self._tag}:reports")

    async def save(self, results: Sequence[Result], read_at: int) -> None:
        for page in batched(results, _PAGE, strict=False):
            if unknown := await self._try_to_save(page, read_at):
                await self.mirror([result.experiment for result in unknown])
                await self._try_to_save(unknown, read_at)

    async def read(self, cursor: int) -> Feed:
        feed, order = Feed(cursor), self._keys["order"]
        while changed := await self._redis.zrangebyscore(
            order, f"({feed.cursor}", "+inf", start=0, num=_PAGE, withscores=True
        ):
            entries, feed.cursor = [entry for entry, _ in changed], int(changed[-1][1])
            values = await self._redis.hmget(self._keys["values"], entries)
            for entry, value in zip(entries, values, strict=True):
                if value:
                    _add(feed, entry[0], entry[1:].decode(), value)
            if len(changed) < _PAGE:
                break
        return feed

    async def summaries(self, names: Sequence[str]) -> list[bytes | None]:
        return list(await self._redis.hmget(self._keys["summaries"], names)) if names else []

    async def trend(self, name: str) -> list[TrendPoint]:
        points = await self._redis.lrange(self._trend_key(name), 0, -1)
        return [msgspec.msgpack.decode(point, type=TrendPoint) for point in points]

    async def _try_to_save(self, results: Sequence[Result], read_at: int) -> list[Result]:
        beliefs = iter(encode_beliefs([each.belief for each in results if each.belief]))
        rows = [
            (
                experiment.name,
                *experiment.version,
                next(beliefs) if belief else b"",
                msgspec.msgpack.encode(flags) if flags else b"",
                summary,
                msgspec.msgpack.encode(point) if point else b"",
            )
            for experiment, belief, flags, summary, point in results
        ]
        trends = [each.experiment.name for each in results if each.point]
        return [results[place] for place in await self._run(self._save, rows, trends, read_at)]

    async def _run(
        self, script: Any, rows: Sequence[tuple[Any, ...]], trends: Sequence[str], *more: int
    ) -> Any:
        keys = [*self._keys.values(), *map(self._trend_key, trends)]
        return await script(keys, [*chain.from_iterable(rows), *more])

    def _trend_key(self, name: str) -> str:
        return f"{self._tag}:trend:{name}"


def briefly(experiment: Experiment) -> Experiment:
    """Its JSON leaves out the arms' defaults, which then take no memory once it is decoded."""
    return replace(experiment, arms=tuple(map(brief, experiment.arms)))


def sharing_options(experiment: Experiment) -> Experiment:
    return replace(experiment, options=shared(experiment.options))


def _add(feed: Feed, kind: int, name: str, value: bytes) -> None:
    if kind == _BELIEF:
        feed.beliefs.encoded[name] = value
    elif kind == _FLAGS:
        feed.flags[name] = _decode_flags(value)
    elif kind == _EXPERIMENT:
        feed.experiments.append(sharing_options(_decode_experiment(value)))
