"""Redis: each primary's connection, eviction, persistence and memory, and that it takes writes.

It reads only INFO, because hosted Redis often forbids CONFIG. Any field of that may be missing.
"""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from msgspec.structs import replace
from redis.exceptions import ResponseError

from selector.errors import Unavailable
from selector.ops.doctor.findings import Finding, guarded
from selector.settings import Settings
from selector.store.connection import check_writable, connect, redis_errors

OLDEST_VERSION = 7  # The first whose scripts take the `#!lua` header.
NEARLY_FULL = 0.8  # Share of maxmemory. A rule of thumb, which leaves time to raise it.

Info = dict[str, Any]


async def check_redis(settings: Settings) -> list[Finding]:
    fix = (
        "Check ADPICK_REDIS: redis://:PASSWORD@HOST:PORT, or rediss:// for TLS, with "
        "?ssl_ca_certs=FILE for a private CA. `adpick dev` starts one."
    )
    return await guarded("redis", fix, _check(settings))


async def _check(settings: Settings) -> AsyncIterator[Finding]:
    with redis_errors(settings):
        async with connect(settings) as client:
            for label, info in (await _primaries(client, settings)).items():
                for found in _check_node(info, settings):
                    yield replace(found, detail=label + found.detail)
            yield await _writes(client, settings)


async def _primaries(client: Any, settings: Settings) -> dict[str, Info]:
    async def info(**target: Any) -> Info:
        try:
            return dict(await client.info(**target))
        except ResponseError:  # It is forbidden or renamed, which a worker does not mind.
            return {}

    if not settings.redis_cluster:
        return {"": await info()}
    return {f"{node.name}: ": await info(target_nodes=node) for node in client.get_primaries()}


async def _writes(client: Any, settings: Settings) -> Finding:
    try:
        await check_writable(client, settings, settings.shards)
    except Unavailable as error:
        fix = f"It must be a primary that runs scripts which write the keys {{{settings.prefix}*."
        return Finding("writes", "fail", str(error), fix)
    return Finding("writes", "ok", "it runs scripts that write")


def _check_node(info: Info, settings: Settings) -> Iterator[Finding]:
    yield _connection(info, settings)
    yield _eviction(info)
    yield _persistence(info)
    yield _memory(info)


def _connection(info: Info, settings: Settings) -> Finding:
    version = str(info.get("redis_version", "unknown"))
    if (major := version.partition(".")[0]).isdecimal() and int(major) < OLDEST_VERSION:
        fix = f"Use Redis {OLDEST_VERSION} or newer, or Valkey."
        return Finding("redis", "fail", f"version {version} cannot run our scripts", fix)
    if info.get("cluster_enabled") and not settings.redis_cluster:
        return Finding("redis", "fail", "this is a cluster", "Set ADPICK_REDIS_CLUSTER=true.")
    if info.get("role", "master") != "master":
        return Finding("redis", "fail", "this is a replica", "Point ADPICK_REDIS at the primary.")
    return Finding("redis", "ok", f"answers, version {info.get('valkey_version', version)}")


def _eviction(info: Info) -> Finding:
    if not (policy := str(info.get("maxmemory_policy", ""))):
        fix = "Check in your provider's settings that it is noeviction, or begins with volatile-."
        return Finding("eviction", "warn", "it does not give its maxmemory-policy", fix)
    if policy == "noeviction" or policy.startswith("volatile-"):  # None of our keys expires.
        return Finding("eviction", "ok", f"maxmemory-policy is {policy}")
    detail = f"maxmemory-policy is {policy}, so a full Redis silently drops our keys"
    fix = "Set `maxmemory-policy noeviction` in redis.conf, or in your provider's settings."
    return Finding("eviction", "fail", detail, fix)


def _persistence(info: Info) -> Finding:
    if "err" in (info.get("aof_last_write_status"), info.get("rdb_last_bgsave_status")):
        fix = "Free space in its data folder and check the permissions. Its log has the cause."
        return Finding("persistence", "fail", "the last write to disk failed", fix)
    if info.get("aof_enabled"):
        return Finding("persistence", "ok", "the append-only file is on")
    detail = "no append-only file: a restart goes back to the last snapshot, or needs a rebuild"
    fix = "Run `CONFIG SET appendonly yes`, and set `appendonly yes` in redis.conf."
    return Finding("persistence", "warn", detail, fix)


def _memory(info: Info) -> Finding:
    used, limit = info.get("used_memory"), info.get("maxmemory")
    if not (isinstance(used, int) and isinstance(limit, int)):
        fix = "Watch it in your provider's console. Counting waits while Redis is full."
        return Finding("memory", "warn", "it does not give its memory use and limit", fix)
    detail = f"{used / 1e6:,.1f} MB used" + (
        f" of {limit / 1e6:,.1f}" if limit else ", with no limit"
    )
    fix = "Raise maxmemory. Counting waits while Redis is full."
    if limit and used >= NEARLY_FULL * limit:
        return Finding("memory", "fail" if used >= limit else "warn", detail, fix)
    return Finding("memory", "ok", detail)
