"""Redis: the connection, eviction, persistence and memory of each primary, and our data.

It reads only INFO, because hosted Redis often forbids CONFIG.
"""

from collections.abc import Iterator
from typing import Any

from selector.errors import AdpickError
from selector.ops.doctor.findings import Finding
from selector.settings import Settings
from selector.store.connection import Wiped, connect, redis_errors
from selector.store.store import Store

OLDEST_VERSION = 7  # The first whose scripts take the `#!lua` header.
NEARLY_FULL = 0.8  # Share of maxmemory. A rule of thumb, which leaves time to raise it.

Info = dict[str, Any]


async def check_redis(settings: Settings) -> list[Finding]:
    try:
        nodes = await _primaries(settings)
    except AdpickError as error:
        fix = (
            "Check ADPICK_REDIS: redis://:PASSWORD@HOST:PORT, or rediss:// for TLS, with "
            "?ssl_ca_certs=FILE for a private CA. `adpick dev` starts one."
        )
        return [Finding("redis", "fail", str(error), fix)]
    findings = [
        Finding(found.check, found.status, f"{label}{found.detail}", found.fix)
        for label, info in nodes.items()
        for found in _check_node(info, settings)
    ]
    return [*findings, await _data(settings)]


async def _primaries(settings: Settings) -> dict[str, Info]:
    with redis_errors(settings):
        async with connect(settings) as client:
            if not settings.redis_cluster:
                return {"": await client.info()}
            return {
                f"{node.name}: ": await client.info(target_nodes=node)
                for node in client.get_primaries()
            }


def _check_node(info: Info, settings: Settings) -> Iterator[Finding]:
    yield _connection(info, settings)
    yield _eviction(info)
    yield _persistence(info)
    yield _memory(info)


def _connection(info: Info, settings: Settings) -> Finding:
    version = str(info["redis_version"])
    if int(version.split(".")[0]) < OLDEST_VERSION:
        fix = f"Use Redis {OLDEST_VERSION} or newer, or Valkey."
        return Finding("redis", "fail", f"version {version} cannot run our scripts", fix)
    if info.get("cluster_enabled") and not settings.redis_cluster:
        return Finding("redis", "fail", "this is a cluster", "Set ADPICK_REDIS_CLUSTER=true.")
    if info["role"] != "master":
        return Finding("redis", "fail", "this is a replica", "Point ADPICK_REDIS at the primary.")
    return Finding("redis", "ok", f"answers, version {info.get('valkey_version', version)}")


def _eviction(info: Info) -> Finding:
    policy = info["maxmemory_policy"]
    if policy == "noeviction":
        return Finding("eviction", "ok", "maxmemory-policy is noeviction")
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
    used, limit = info["used_memory"], info["maxmemory"]
    room = f" of {info['maxmemory_human']}" if limit else ", with no limit"
    detail = f"{info['used_memory_human']} used{room}"
    fix = "Raise maxmemory. Counting waits while Redis is full."
    if limit and used >= NEARLY_FULL * limit:
        return Finding("memory", "fail" if used >= limit else "warn", detail, fix)
    return Finding("memory", "ok", detail)


async def _data(settings: Settings) -> Finding:
    try:
        async with Store(settings) as store:
            progress = await store.progress()
    except Wiped as error:
        fix = "Start `adpick worker` if this installation is new, or else run `adpick rebuild`."
        return Finding("data", "warn", str(error), fix)
    except AdpickError as error:
        return Finding("data", "fail", str(error), "Fix what is named, then run this again.")
    return Finding("data", "ok", f"{progress.accounting['read']:,} events read")
