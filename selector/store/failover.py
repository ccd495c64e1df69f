"""Redis clients that follow the primary, and that wait for a free connection."""

import asyncio
import functools
import math
import sys
import time
from typing import Any
from urllib.parse import unquote, urlsplit

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.connection import AbstractConnection, parse_url
from redis.asyncio.sentinel import Sentinel, SentinelConnectionPool

_CONNECTIONS = 50
# A client that only reads is never told that its server is no longer the primary.
_MAX_AGE_S = 30
_SENTINEL_PORT = 26379


class _Pool(BlockingConnectionPool):
    """After a failover, the address leads to the new primary, but open connections do not."""

    demoted_at = -math.inf  # When a server last fell silent, or said that it is not the primary.

    @functools.cached_property
    def _opened_at(self) -> dict[AbstractConnection, float]:
        return {}

    async def ensure_connection(self, connection: AbstractConnection) -> None:
        now = time.monotonic()
        if self._opened_at.setdefault(connection, now) < max(self.demoted_at, now - _MAX_AGE_S):
            await connection.disconnect(nowait=True)
            self._opened_at[connection] = now
        await super().ensure_connection(connection)


class _PrimaryClient(Redis):
    connection_pool: _Pool

    async def execute_command(self, *args: Any, **options: Any) -> Any:
        execute: Any = super().execute_command
        try:
            return await execute(*args, **options)
        except exceptions.ReadOnlyError:  # It was not run, so it is safe to repeat.
            self.connection_pool.demoted_at = time.monotonic()
            return await execute(*args, **options)
        except exceptions.TimeoutError:  # Or else each open connection would time out in turn.
            self.connection_pool.demoted_at = time.monotonic()
            raise


class ClusterClient(RedisCluster):
    """redis-py raises when a node's connections are all in use, so commands queue here."""

    def __init__(self, **options: Any) -> None:
        self._turns = asyncio.Semaphore(options.pop("max_connections", _CONNECTIONS))
        super().__init__(max_connections=sys.maxsize, **options)
        self._wait_s = options["socket_timeout"]

    async def execute_command(self, *args: Any, **options: Any) -> Any:
        async with asyncio.timeout(self._wait_s):
            await self._turns.acquire()
        try:
            return await super().execute_command(*args, **options)
        finally:
            self._turns.release()


class _SentinelPool(SentinelConnectionPool, _Pool):  # type: ignore[misc]
    async def aclose(self) -> None:
        await super().aclose()
        await self.sentinel_manager.aclose()


def primary_client(url: str, timeout_s: float, options: dict[str, Any]) -> Redis:
    """Raises `TypeError` or `ValueError` if the URL is wrong."""
    options = options | {"timeout": timeout_s, "max_connections": _CONNECTIONS}
    sentinel = urlsplit(url).scheme.endswith("+sentinel")
    pool: Any = (_sentinel_pool if sentinel else _Pool.from_url)(url, **options)
    pool.make_connection()  # It does not connect, but does refuse an unknown option.
    return _PrimaryClient.from_pool(pool)


def _sentinel_pool(url: str, **options: Any) -> _SentinelPool:
    """From redis[s]+sentinel://[user:password@]host:port,host:port/name[/db][?options]."""
    parts = urlsplit(url)
    login, _, hosts = parts.netloc.rpartition("@")
    name, _, db = parts.path.strip("/").partition("/")
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    if not (name and all(each.hostname for each in addresses)):
        raise ValueError("no sentinel, or no name")
    scheme = parts.scheme.removesuffix("+sentinel")
    options |= parse_url(f"{scheme}://{login}@/{db}?{parts.query}")
    options["ssl"] = bool(options.pop("connection_class", None))
    own = {key: value for key, value in options.items() if key.startswith(("ssl", "socket_"))}
    own |= {key: options.pop(f"sentinel_{key}", None) for key in ("username", "password")}
    own["socket_timeout"] = options["socket_connect_timeout"]  # The next one may answer.
    sentinels = [(str(each.hostname), each.port or _SENTINEL_PORT) for each in addresses]
    pool: Any = _SentinelPool
    return pool(unquote(name), Sentinel(sentinels, sentinel_kwargs=own), **options)  # type: ignore[no-any-return]
