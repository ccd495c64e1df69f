"""The connection to Redis, and the names of our keys."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from selector.errors import AdpickError, Unavailable
from selector.settings import Settings

FORMAT = 1
TIMEOUT_S = 2  # A request that needs Redis fails this soon when Redis hangs.
WORKER_TIMEOUT_S = 10  # A worker's reads and writes can be many megabytes.


class Wiped(Unavailable):
    code = "redis_empty"


def connect(settings: Settings, timeout_s: float = TIMEOUT_S) -> Any:
    """A client that never sends a command twice by itself."""
    url = settings.redis.get_secret_value()
    options: dict[str, Any] = {
        "socket_timeout": timeout_s,
        "socket_connect_timeout": TIMEOUT_S,
        "retry": Retry(NoBackoff(), 0),
    }
    try:
        if settings.redis_cluster:
            return RedisCluster.from_url(url, **options)
        pool: Any = BlockingConnectionPool.from_url(url, timeout=timeout_s, **options)
        pool.make_connection()  # It does not connect, but does refuse an unknown option.
        return Redis.from_pool(pool)
    except TypeError, ValueError, exceptions.RedisClusterException:
        # The library's message can quote the URL, and so the password.
        raise AdpickError("ADPICK_REDIS is not a URL such as redis://host:6379") from None


@contextlib.contextmanager
def redis_errors(settings: Settings) -> Iterator[None]:
    """Turns Redis's failures into the error that users see."""
    task = asyncio.current_task()
    assert task
    cancels = task.cancelling()
    try:
        yield
    except (exceptions.RedisError, exceptions.RedisClusterException, OSError) as error:
        address = urlsplit(settings.redis.get_secret_value()).netloc.rpartition("@")[2]
        clustered = isinstance(error, exceptions.AskError) and not settings.redis_cluster
        cause = "it is a cluster, so set ADPICK_REDIS_CLUSTER=true" if clustered else error
        raise Unavailable(f"Redis at {address} is not available: {cause}") from None
    finally:
        # redis-py sends through asyncio.wait_for, which on Python 3.11 can swallow a cancellation.
        if task.cancelling() > cancels:
            raise asyncio.CancelledError


# A rising time in microseconds. Unlike a counter, it keeps rising after a rollback or a wipe.
NEXT_STAMP = """
local function next_stamp(key)
    local time = redis.call('TIME')
    local last = redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2] or 0
    return string.format('%.0f', math.max(time[1] * 1e6 + time[2], last + 1))
end
"""
