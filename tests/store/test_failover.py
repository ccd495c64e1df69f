"""The client follows the primary, waits for a connection, and names why it cannot write."""

import asyncio
import signal

import pytest
from redis import exceptions

from selector.errors import AdpickError, Unavailable
from selector.local.redis import RedisServer
from selector.settings import Settings
from selector.store.connection import check_writable, connect, redis_errors
from tests.chaos import redis_nodes
from tests.support import replicas
from tests.support.waiting import eventually

pytestmark = pytest.mark.services


async def test_the_first_write_after_a_switchover_reaches_the_new_primary(tmp_path):
    with replicas.pair(tmp_path) as (old, new), redis_nodes.proxy_to(old) as address:
        async with connect(Settings(redis=address.url), 60) as redis:
            await asyncio.gather(*(redis.incr("n") for _ in range(20)))
            replicas.switch_over(old, new)
            address.point_at(new)
            assert max(await asyncio.gather(*(redis.incr("n") for _ in range(20)))) == 40


async def test_only_one_command_waits_on_a_frozen_primary_that_has_been_replaced(tmp_path):
    with replicas.pair(tmp_path) as (old, new), redis_nodes.proxy_to(old) as address:
        async with connect(Settings(redis=address.url), 60) as redis:
            await asyncio.gather(*(redis.ping() for _ in range(20)))
            old.signal(signal.SIGSTOP)
            address.point_at(new)
            impatient = redis.connection_pool._available_connections[-1]  # It is used next.
            impatient.socket_timeout = 0.01
            with pytest.raises(exceptions.TimeoutError):
                await redis.ping()
            impatient.socket_timeout = 60
            assert all(await asyncio.gather(*(redis.ping() for _ in range(20))))


async def test_a_client_that_only_reads_leaves_a_former_primary_too(tmp_path, monkeypatch):
    monkeypatch.setattr("selector.store.failover._MAX_AGE_S", 0.1)
    with replicas.pair(tmp_path) as (old, new), redis_nodes.proxy_to(old) as address:
        async with connect(Settings(redis=address.url), 60) as redis:
            assert await redis.get("n") is None
            with replicas.client(new) as promoted:
                promoted.replicaof("NO", "ONE")
                promoted.set("n", 1)
            address.point_at(new)
            await eventually(lambda: redis.get("n"))


async def test_sentinel_leads_to_the_replica_that_it_promotes(tmp_path):
    with replicas.pair(tmp_path) as (old, new), replicas.sentinel_url(tmp_path, old) as url:
        settings = Settings(redis=url)

        async def written():
            try:
                with redis_errors(settings):
                    return await redis.set("after", 1)
            except Unavailable as error:
                assert "watch" not in str(error)

        async with connect(settings, 60) as redis:
            assert max(await asyncio.gather(*(redis.incr("n") for _ in range(200)))) == 200
            old.kill()
            await eventually(written)
        with replicas.client(new) as promoted:
            assert promoted.get("after") == b"1"


@pytest.mark.parametrize("rest", ["host:26379", "/name", "host:port/name", "host/name?colour=red"])
def test_a_wrong_sentinel_url_is_refused(rest):
    with pytest.raises(AdpickError, match="not a URL"):
        connect(Settings(redis=f"redis+sentinel://{rest}"))


async def test_commands_on_a_cluster_wait_for_a_connection_and_a_full_node_is_named(tmp_path):
    with redis_nodes.cluster(tmp_path) as (nodes, _):
        settings = Settings(redis=nodes[0].url, redis_cluster=True)
        async with connect(settings, 60) as redis:
            assert max(await asyncio.gather(*(redis.incr("n") for _ in range(1000)))) == 1000
            for node in nodes:
                with replicas.client(node) as direct:
                    direct.config_set("maxmemory", 1)
                    with pytest.raises(Unavailable, match="it is full"):
                        await check_writable(redis, settings, shards=12)
                    direct.config_set("maxmemory", 0)
            await check_writable(redis, settings, shards=12)


@pytest.mark.parametrize(
    ("config", "cause"),
    [({"maxmemory": 1}, "it is full"), ({"min-replicas-to-write": 1}, "Not enough good replicas")],
)
async def test_a_redis_that_reads_but_refuses_writes_says_why(tmp_path, config, cause):
    with RedisServer(tmp_path, config=config) as server:
        settings = Settings(redis=server.url)
        async with connect(settings, 60) as redis:
            with pytest.raises(Unavailable, match=cause):
                await check_writable(redis, settings, shards=1)
