import asyncio
import gc
import logging
import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest

from selector import AsyncClient, Client
from selector.errors import AdpickError, Conflict, NotFound, Unavailable
from selector.limits import MAX_BATCH
from selector.policy.messages import Decision
from tests.client.live import CLIENT_TOKEN
from tests.support.waiting import eventually, wait_for

forking = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def show(client, name, times, click_every=10):
    for n in range(times):
        decision = client.select(name)
        assert client.impression(decision)
        if n % click_every == 0:
            assert client.click(decision.decision_id)


def only_arm(client, name):
    decision = client.select(name)
    return decision.arm if decision.probability == 1 else None


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


def test_the_client_and_the_server_make_the_same_decisions(live):
    arms = [{"name": "a", "payload": {"id": 2**63 - 1}, "max_share": 0.1}, "b", 7]
    live.create("77", arms, sticky=True, control="b", holdout=0.2)
    with live.client() as client:
        for unit in range(60):
            fields = {"unit": unit, "context": {"n": unit}, "arms": ["a", 7] if unit % 2 else None}
            local = msgspec.to_builtins(client.select(77, **fields))
            remote = live.select(experiment=77, **fields).json()
            assert local | {"decision_id": ""} == remote | {"decision_id": ""}
            assert local["decision_id"].split("~")[1] == remote["decision_id"].split("~")[1]


def test_events_of_many_threads_are_all_counted_after_exit(live, name):
    with live.client() as client, ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: show(client, name, 500), range(4)))
    assert (client.pending, client.dropped) == (0, 0)
    live.wait_for_counts(name, 2000, 200)


def test_events_leave_without_a_flush(live, name):
    with live.client() as client:
        for total in (1, 2):
            show(client, name, 1)
            live.wait_for_counts(name, total, total)


def test_each_ad_is_one_impression_and_scores_may_be_numpy(live, name):
    candidates = [{"id": n, "scores": dict.fromkeys("ab", np.float32(n / 8))} for n in range(5)]
    with live.client() as client:
        decision = client.select(name, context={"n": np.int64(1)}, candidates=candidates, slots=3)
        assert [ad.id for ad in decision.ads] == [4, 3, 2]
        client.impression(decision)
        client.click(decision.ads[2].decision_id, np.float64(0.5))
    live.wait_for_counts(name, 3, 1)


def test_operators_changes_reach_a_running_client(live, name):
    with live.client(experiments=[name]) as client:
        live.operate(name, "disable", arm="a")
        wait_for(lambda: only_arm(client, name) == "b")
        with pytest.raises(Conflict):
            client.select(name, arms=["a"])


def test_a_ramp_moves_in_a_client_though_nothing_else_changes(live, name):
    with live.client(experiments=[name]) as client:
        live.create(name, ["a", "b", {"name": "new", "ramp_s": 600}])
        seen = set()

        def three_shares_seen():
            seen.add(client.select(name, arms=["a", "new"]).probability)
            return len(seen) >= 3

        wait_for(three_shares_seen)


def test_an_experiment_is_found_as_soon_as_it_exists(live):
    with live.client() as client:
        with pytest.raises(NotFound) as refused:
            client.select("later")
        assert refused.value.code == live.select(experiment="later").json()["error"]["code"]
        assert client.select(live.create("later")).experiment == "later"


def test_a_hanging_server_stops_no_choice_and_loses_no_event(live, name, caplog):
    with live.client(experiments=[name]) as client:
        with live.hanging():
            show(client, name, MAX_BATCH + 2000)
            wait_for(lambda: "keeps choosing" in caplog.text)
            assert client.policy_age_s > 1
            assert client.pending == 13_200
            with pytest.raises(Unavailable):
                client.select("never fetched")
        client.flush()
        assert client.pending == 0
        live.operate(name, "pin", arm="b")
        wait_for(lambda: only_arm(client, name) == "b")
    live.wait_for_counts(name, 12_000, 1200)


def test_while_the_server_is_down_every_event_is_kept_or_reported(live, name, caplog):
    kept = live.client(experiments=[name], max_buffer_bytes=5000)
    abandoned = live.client(close_timeout_s=0)
    with kept:
        live.stack.server.kill()
        try:
            accepted = sum(kept.impression(kept.select(name)) for _ in range(100))
            assert 0 < accepted == kept.pending == 100 - kept.dropped < 100
            assert caplog.text.count("buffer is full") == 1
            with pytest.raises(Unavailable):
                kept.flush()
            with abandoned:
                abandoned.click("x")
            assert (abandoned.pending, abandoned.dropped) == (0, 1)
            assert "gave up on 1 events" in caplog.text
        finally:
            live.stack.server.start()
        live.wait_for_counts(name, accepted, 0)


@forking
def test_a_forked_child_follows_changes_and_sends_its_own_events_at_exit(live, name):
    fork = multiprocessing.get_context("fork")

    def child():
        assert client.pending == 0
        wait_for(lambda: only_arm(client, name) == "a")
        show(client, name, 100)

    with live.client() as client:
        show(client, name, 100)
        children = [fork.Process(target=child) for _ in range(2)]
        for process in children:
            process.start()
        live.operate(name, "pin", arm="a")
        show(client, name, 100)
        for process in children:
            process.join()
            assert process.exitcode == 0
    live.wait_for_counts(name, 400, 40)


def test_a_script_that_never_closes_sends_its_events_and_loads_no_server_code(live, name):
    loaded = python(
        f"import os, sys; os.environ.update(ADPICK_URL={live.url!r}, "
        f"ADPICK_CLIENT_TOKEN='{CLIENT_TOKEN},older');"
        "from selector import Client; client = Client();"
        f"client.impression(client.select({name!r})); print(*sys.modules)"
    ).stdout.split()
    heavy = {"streams", "selector.api", "scipy", "faust", "redis", "grpc", "pydantic", "matplotlib"}
    assert "selector.client" in loaded
    assert not heavy.intersection(loaded)
    live.wait_for_counts(name, 1, 0)


def test_the_rest_of_the_package_does_not_load_the_sdk():
    assert (
        "selector.client" not in python("import sys, selector.errors; print(*sys.modules)").stdout
    )


def test_a_wrong_token_is_named_but_never_shown(live, name, caplog):
    with live.client(token="not-the-secret", close_timeout_s=0) as client:
        with pytest.raises(AdpickError, match="token is missing or wrong") as refused:
            client.select(name)
        client.click("x")
    assert (refused.value.status, client.dropped) == (401, 1)
    assert "not-the-secret" not in caplog.text + str(refused.value)


def test_a_bad_event_is_refused_at_once_and_spoils_no_other(live, name):
    with live.client() as client:
        show(client, name, 1)
        for bad in [("",), (None,), ("\ud800",), ("x", float("nan")), ("x", 1e30)]:
            with pytest.raises(AdpickError):
                client.click(*bad)
        with pytest.raises(AdpickError):
            client.impression(Decision("", name, "a", 0.5, None))
    assert client.dropped == 0
    live.wait_for_counts(name, 1, 1)


@pytest.mark.parametrize(
    "options",
    [{"url": "localhost:1"}, {"token": "a\nb"}, {"refresh_s": 0}, {"experiments": "home"}],
)
def test_bad_settings_are_refused_at_once(options):
    with pytest.raises(AdpickError):
        Client(**options)


def test_a_closed_or_forgotten_client_leaves_no_thread(live, name):
    before = set(threading.enumerate())
    with live.client() as client:
        show(client, name, 1)
    for call in (client.select, client.click):
        with pytest.raises(AdpickError, match="closed"):
            call(name)
    live.client().select(name)
    gc.collect()
    wait_for(lambda: set(threading.enumerate()) <= before)


async def test_the_async_client_chooses_and_reports(live, name, caplog):
    async with live.client(AsyncClient) as client:
        for decision in await asyncio.gather(*(client.select(name) for _ in range(20))):
            client.impression(decision)
        client.click(decision.decision_id)
    await eventually(lambda: live.counts(name) == (20, 1))
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


async def test_the_event_loop_runs_while_the_async_client_waits(live, name):
    async with live.client(AsyncClient) as client:
        with live.hanging():
            first = asyncio.create_task(client.select(name))
            await asyncio.sleep(0)
            assert not first.done()
        assert (await first).experiment == name
