import asyncio
import itertools
import json
import types

import pytest
from msgspec.structs import replace

from selector.experiments.changes import apply_spec, controls
from selector.experiments.experiment import Spec
from selector.kafka.control import ControlLog
from selector.offline.tables.reader import ReadOptions
from selector.ops import replay as replayer
from selector.ops.click_log import open_click_log
from tests.support.waiting import wait_for

LOG = "item,tapped\n" + "".join(f"{n % 3},{int(n % 10 == 0)}\n" for n in range(300))
READING = ReadOptions(headings={"arm": "item", "click": "tapped"})
COUNTS = {"0": (100, 10), "1": (100, 10), "2": (100, 10)}


def command(settings, path, name="shop"):
    columns = "--arm-column", "item", "--click-column", "tapped"
    kafka = "--kafka", settings.kafka, "--prefix", settings.prefix
    return "replay", path, "--experiment", name, *columns, *kafka


def counts(stack, read, name="shop"):
    """The experiment's counts once this many events have been read."""
    wait_for(lambda: stack.http.get("/v1/accounting").json().get("read") == read)
    arms = wait_for(lambda: stack.http.get(f"/v1/experiments/{name}").json().get("arms"))
    return {arm["name"]: (arm["impressions"], arm["clicks"]) for arm in arms}


def experiments(settings):
    async def read():
        async with ControlLog(settings) as control:
            return control.experiments

    return asyncio.run(read())


def test_a_log_counts_once_in_each_experiment_however_it_is_replayed(
    adpick, saved, stack, monkeypatch
):
    settings, path = stack.settings, saved(LOG)
    first = adpick.json(*command(settings, path))
    assert (first["created"], first["new"]) == (True, 300)
    assert counts(stack, read=330) == COUNTS

    resaved = saved("My log\n" + LOG.replace(",1", ";yes").replace(",", ";"), "resaved.csv")
    assert "300 rows were replayed before" in adpick(*command(settings, resaved)).stdout
    assert counts(stack, read=660) == COUNTS

    grown = adpick.json(*command(settings, saved(LOG + "2,1\n" * 5, "grown.csv")))
    assert (grown["duplicate"], grown["new"]) == (300, 5)
    assert counts(stack, read=1000) == COUNTS | {"2": (105, 15)}
    assert experiments(settings)["shop"].options.min_duration_s == 0

    monkeypatch.setattr(replayer, "PART_ROWS", 100)
    monkeypatch.setattr(replayer, "_BATCH_ROWS", 50)

    def interrupt(rows):
        raise InterruptedError

    with pytest.raises(InterruptedError), open_click_log(path, READING) as log:
        asyncio.run(replayer.replay(log, "other", settings, interrupt))
    resumed = adpick.json(*command(settings, path, "other"))
    assert (resumed["duplicate"], resumed["new"]) == (100, 200)
    assert counts(stack, read=1000 + 55 + 330, name="other") == COUNTS


@pytest.fixture
def replay(saved, settings, monkeypatch):
    """Replays a text at a time, and returns the result and the impressions that it would send."""

    def run(text, now=1.8e9):
        sent = []

        async def record(self, impressions, clicks):
            sent.extend(map(json.loads, impressions))

        clock = itertools.count(now).__next__
        monkeypatch.setattr(replayer.Publisher, "events", record)
        monkeypatch.setattr(replayer, "time", types.SimpleNamespace(time=clock))
        with open_click_log(saved(text), READING) as log:
            return asyncio.run(replayer.replay(log, "shop", settings, lambda rows: None)), sent

    return run


def test_only_the_rows_that_a_log_has_gained_are_sent_days_later(replay):
    _, first = replay(LOG)
    assert replay(LOG, 1.8e9 + 60)[1] == first
    for day in (1, 2):
        done, sent = replay(LOG + "1,0\n" * 7 * day, 1.8e9 + day * 86_400)
        assert (done.new, done.late, len(sent)) == (7, 293 + 7 * day, 7)
    assert replay(LOG + "1,0\n" * 7, 1.8e9 + 3 * 86_400)[1] == []
    other, sent = replay("item,tapped\n0,1\n1,1\n", 1.8e9 + 3 * 86_400)
    assert other.unrelated and not {i["decision_id"] for i in sent} & {
        i["decision_id"] for i in first
    }


def test_rows_with_decision_ids_keep_them_in_any_log(replay):
    _, first = replay("decision_id,item,tapped\nd1,0,0\nd2,1,1\n")
    _, second = replay("decision_id,item,tapped\nd3,0,0\nd2,1,1\n")
    assert [a["decision_id"] == b["decision_id"] for a, b in zip(first, second, strict=True)] == [
        False,
        True,
    ]


def test_a_replay_of_the_first_release_is_recognised(replay, settings):
    stamp, released = 1.8e9 - 5, apply_spec(None, "shop", Spec(arms=[0, 1, 2]), 0, set())

    async def create():
        async with ControlLog(settings) as control:
            await control.change(
                "shop",
                "replay",
                lambda _: replace(released, replays={"cdee96b59aec0f0057b513b0bb93af25": stamp}),
            )

    asyncio.run(create())
    rows = LOG.splitlines()[1:]
    text = "ts,decision_id,item,tapped\n" + "".join(
        f"{n},d{n},{row}\n" for n, row in enumerate(rows)
    )
    done, sent = replay(text)
    assert (done.duplicate, sent[299]["decision_id"], sent[299]["ts"]) == (
        300,
        "81c420f79bd0154fac3c2b71-299",
        stamp,
    )
    assert replay(text + "300,d300,0,0\n")[0].new == 1


def test_a_log_sorted_by_arm_is_one_period_unless_it_has_times(replay, monkeypatch):
    monkeypatch.setattr(replayer, "PART_ROWS", 100)
    _, sent = replay("item,tapped\n" + "0,0\n" * 150 + "1,0\n" * 150)
    assert {impression["ts"] for impression in sent} == {1.8e9}
    rows = "".join(f"2026-01-0{day} 12:00,{arm},0\n" for arm in (0, 1) for day in (1, 2, 3))
    _, sent = replay("timestamp,item,tapped\n" + rows)
    assert [impression["ts"] - 1.8e9 for impression in sent] == [-60, -30, 0] * 2


def test_a_bad_last_row_stops_the_replay_before_anything_is_created(adpick, saved, settings):
    assert "line 302: tapped is 'maybe'" in adpick.refusal(
        *command(settings, saved(LOG + "1,maybe\n"))
    )
    assert experiments(settings) == {}


def test_a_replay_adds_no_arm_to_an_existing_experiment(adpick, saved, settings):
    async def create():
        async with ControlLog(settings) as control:
            shop = apply_spec(None, "shop", Spec(arms=[0, 1]), 0, set())
            return await control.change("shop", "apply", lambda _: shop)

    before = asyncio.run(create())
    assert "lacks 1 of the log's arms: ['2']" in adpick.refusal(*command(settings, saved(LOG)))
    assert experiments(settings) == {"shop": before}


def test_a_log_gets_new_ids_once_its_experiment_has_been_deleted(replay, settings):
    async def delete():
        async with ControlLog(settings) as control:
            await control.change("shop", "archive", lambda each: replace(each, archived=True))
            await control.change("shop", "delete", controls.delete)

    _, first = replay(LOG)
    asyncio.run(delete())
    done, second = replay(LOG)
    assert done.new == 300 and replay(LOG)[1] == second
    assert not {each["decision_id"] for each in first} & {each["decision_id"] for each in second}
