"""Getting past a silent broker. tests/chaos freezes a real one of three."""

import asyncio
import socket

import pytest

from selector.kafka.admin import open_cluster
from selector.kafka.failover import hedged
from selector.local.ports import HOST


async def silent():
    await asyncio.Event().wait()


async def refused():
    raise ConnectionError("refused")


async def answers():
    return 42


async def test_an_answer_wins_over_silence_and_failure_and_leaves_nothing_running():
    before = asyncio.all_tasks()
    assert await hedged([silent, refused, answers, silent]) == 42
    await asyncio.sleep(0)
    assert asyncio.all_tasks() == before


async def test_the_cause_is_raised_when_every_attempt_fails():
    with pytest.raises(ConnectionError, match="refused"):
        await hedged([refused, refused])


async def test_silent_bootstrap_hosts_do_not_use_up_the_time_limit(settings, monkeypatch):
    monkeypatch.setattr("aiokafka.conn.random.shuffle", lambda hosts: None)
    with socket.create_server((HOST, 0)) as mute:
        hosts = [f"{HOST}:{mute.getsockname()[1]}"] * 3 + [settings.kafka]
        async with open_cluster(settings.model_copy(update={"kafka": ",".join(hosts)})) as cluster:
            assert (await cluster.admin.describe_cluster())["brokers"]
