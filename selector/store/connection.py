"""The connection to Redis, and the names of our keys."""

import contextlib
import ssl
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from redis import exceptions
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from selector.errors import AdpickError, Unavailable
from selector.settings import Settings
from selector.store.failover import ClusterClient, primary_client

FORMAT = 1
TIMEOUT_S = 2  # A request that needs Redis fails this soon when Redis hangs.
WORKER_TIMEOUT_S = 10  # A worker's reads and writes can be many megabytes.


class Wiped(Unavailable):
    code = "redis_empty"


def connect(settings: Settings, timeout_s: float = TIMEOUT_S) -> Any:
    """A client that never repeats a command that Redis may have run."""
    url = settings.redis.get_secret_value()
    options: dict[str, Any] = {
        "socket_timeout": timeout_s,
        "socket_connect_timeout": TIMEOUT_S,
        "retry": Retry(NoBackoff(), 0),
    }
    if url.lower().startswith("rediss"):
        # Python's strict mode refuses a CA from plain `openssl req -x509`, which Redis accepts.
        options["ssl_exclude_verify_flags"] = [ssl.VERIFY_X509_STRICT]
    try:
        if settings.redis_cluster:
            return ClusterClient.from_url(url, **options)
        return primary_client(url, timeout_s, options)
    except TypeError, ValueError, exceptions.RedisClusterException:
        # The library's message can quote the URL, and so the password.
        raise AdpickError(
            "ADPICK_REDIS is not a URL such as redis://host:6379 or "
            "redis+sentinel://host:26379,host:26379/name"
        ) from None


async def check_writable(redis: Any, settings: Settings, shards: int) -> None:
    """Raises `Unavailable` if Redis would refuse a commit to any shard. It writes nothing."""
    tags = [settings.prefix]
    with redis_errors(settings):
        if settings.redis_cluster:  # One tag for each node that holds any.
            await redis.initialize()
            tags += [f"{settings.prefix}:{shard}" for shard in range(shards)]
            tags = list({redis.get_node_from_key(f"{{{tag}}}").name: tag for tag in tags}.values())
        for tag in tags:
            # Redis refuses a script with this header wherever it would refuse a write.
            await redis.eval("#!lua\nreturn 1", 1, f"{{{tag}}}:head")


@contextlib.contextmanager
def redis_errors(settings: Settings) -> Iterator[None]:
    """Turns Redis's failures into the error that users see."""
    try:
        yield
    except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
        address = urlsplit(settings.redis.get_secret_value()).netloc.rpartition("@")[2]
        raise Unavailable(
            f"Redis at {address} is not available: {_cause(error, settings)}"
        ) from None


def _cause(error: Exception, settings: Settings) -> str:
    match error:
        case exceptions.AskError() if not settings.redis_cluster:
            return "it is a cluster, so set ADPICK_REDIS_CLUSTER=true"
        case exceptions.OutOfMemoryError():
            return "it is full (out of memory), so raise its maxmemory"
        case exceptions.ReadOnlyError():
            return "it is a read-only replica, so point ADPICK_REDIS at the primary"
        case TimeoutError():
            return "it did not answer in time"
    return str(error) or type(error).__name__


# A rising time in microseconds. Unlike a counter, it keeps rising after a rollback or a wipe.
NEXT_STAMP = """
local function next_stamp(key)
    local time = redis.call('TIME')
    local last = redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2] or 0
    return string.format('%.0f', math.max(time[1] * 1e6 + time[2], last + 1))
end
"""
