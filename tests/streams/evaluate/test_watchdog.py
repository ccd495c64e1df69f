from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from selector.settings import Settings
from selector.store.shard import Head
from selector.store.store import Progress, Store
from streams.evaluate.watchdog import EVERY_S, REFUSED_S, ProgressSample, Watchdog, troubles
from tests.support.replicas import client

START = 1_800_000_000


def kinds(*phases):
    """What the watchdog says after phases of (seconds, seconds behind, events a second)."""
    totals, samples = dict.fromkeys(("counted", "rejected", "ignored"), 0), []
    for seconds, behind_s, rates in phases:
        for _ in range(seconds // EVERY_S):
            totals = {name: total + rates.get(name, 0) * EVERY_S for name, total in totals.items()}
            at, accounting = (
                START + len(samples) * EVERY_S,
                totals | {"read": sum(totals.values())},
            )
            samples.append(
                ProgressSample(at, Progress(accounting=accounting, watermark=at - behind_s))
            )
    return [kind for kind, _ in troubles(samples)]


BUSY = (300, 1, {"counted": 1000})


@pytest.mark.parametrize(
    ("phases", "expected"),
    [
        pytest.param([BUSY], [], id="busy"),
        pytest.param([(600, 1, {})], [], id="never had traffic"),
        pytest.param([BUSY, (60, 1, {})], [], id="a quiet minute"),
        pytest.param([BUSY, (130, 1, {})], ["stalled"], id="traffic ends"),
        pytest.param([BUSY, (130, 1, {"ignored": 1000})], ["stalled"], id="only other traffic"),
        pytest.param([BUSY, (130, 130, {})], ["lag"], id="behind, which explains the quiet"),
        pytest.param([(4, 3600, {"counted": 1000})], [], id="just started, catching up"),
        pytest.param([(60, 3600, {"counted": 1000})], ["lag"], id="still catching up"),
        pytest.param([(120, 1, {"counted": 1000, "rejected": 5})], [], id="a few dead letters"),
        pytest.param([(120, 1, {"counted": 10, "rejected": 1})], [], id="too few to tell"),
        pytest.param(
            [BUSY, (60, 1, {"counted": 1000, "rejected": 50, "ignored": 100_000})],
            ["dead_letters"],
            id="a surge among other traffic",
        ),
    ],
)
def test_the_watchdog_names_the_trouble(phases, expected):
    assert kinds(*phases) == expected


async def test_a_redis_that_stays_full_is_named_in_an_alert(own_redis, monkeypatch):
    clock, alerter = SimpleNamespace(now=START, time=lambda: clock.now), AsyncMock()
    monkeypatch.setattr("streams.evaluate.watchdog.time", clock)
    async with Store(Settings(redis=own_redis.url), 60) as store:
        await store.shard(0).create(Head(installation="one", shards=1))
        with client(own_redis) as redis:
            redis.config_set("maxmemory", 1)
        watchdog = Watchdog(store, alerter)
        for clock.now in (START + REFUSED_S, START + REFUSED_S + 1):
            await watchdog.step()
    [((kind, message), _)] = alerter.send.call_args_list
    assert kind == "lag" and "it is full" in message
