"""Liveness fails only where a restart would help. Readiness covers the rest."""

import asyncio
from types import SimpleNamespace

import pytest

from selector.errors import Unavailable
from selector.kafka.clients import retry_forever
from streams.health import AGGREGATOR, EVALUATOR, HUNG_AFTER_S, INTAKE, WorkerHealth
from tests.support.waiting import eventually


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("streams.health.time", clock)
    return clock


def test_a_starting_worker_is_alive_but_not_ready(clock):
    health = WorkerHealth()
    assert (health.liveness()[0], health.readiness()[0]) == (200, 503)


async def test_a_stage_that_waits_for_redis_is_alive_and_names_the_cause(clock):
    async def load():
        raise Unavailable("Redis is full")

    health = WorkerHealth()
    clock.now += 2 * HUNG_AFTER_S
    health.progress(INTAKE)
    stage = asyncio.create_task(health.supervise(AGGREGATOR, lambda: retry_forever("load", load)))
    await eventually(lambda: health.liveness()[0] == 200)
    stage.cancel()
    assert health.readiness() == (503, {"stalled": ["fold"], "causes": {"fold": "Redis is full"}})


async def test_a_stage_that_hangs_with_no_fault_fails_both_probes(clock):
    health = WorkerHealth()
    stage = asyncio.create_task(health.supervise(EVALUATOR, asyncio.Event().wait))
    await asyncio.sleep(0)
    clock.now += HUNG_AFTER_S
    health.progress(INTAKE)
    health.progress(AGGREGATOR)
    stage.cancel()
    assert health.liveness() == (503, {"stalled": [EVALUATOR], "causes": {}, "hung": [EVALUATOR]})
    assert health.readiness()[0] == 503
