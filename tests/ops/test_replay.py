import asyncio
import types

import pytest

from selector.experiments.changes import apply_spec
from selector.experiments.experiment import Spec
from selector.kafka.control import ControlLog
from selector.offline.tables.reader import ReadOptions
from selector.ops import replay as replayer
from tests.support.waiting import wait_for

LOG = "item,tapped\n" + "".join(f"{n % 3},{int(n % 10 == 0)}\n" for n in range(300))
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

    log = replayer.read_click_log(path, "item", "tapped", ReadOptions())
    monkeypatch.setattr(replayer, "PART_ROWS", 100)
    monkeypatch.setattr(replayer, "_BATCH_ROWS", 50)

    def interrupt(rows):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        asyncio.run(replayer.replay(log, "other", settings, interrupt))
    resumed = adpick.json(*command(settings, path, "other"))
    assert (resumed["duplicate"], resumed["new"]) == (100, 200)
    assert counts(stack, read=660 + 55 + 330, name="other") == COUNTS


def test_a_repeat_days_later_sends_the_first_replays_very_records(saved, settings, monkeypatch):
    log = replayer.read_click_log(saved(LOG), "item", "tapped", ReadOptions())
    sent = []

    async def record(self, impressions, clicks):
        sent.append((impressions, clicks))

    monkeypatch.setattr(replayer.Publisher, "events", record)
    outcomes = []
    for now in (1.8e9, 1.8e9 + 3 * 86_400):
        monkeypatch.setattr(replayer, "time", types.SimpleNamespace(time=lambda now=now: now))
        outcomes.append(asyncio.run(replayer.replay(log, "shop", settings, lambda rows: None)))
    assert [(done.new, done.late) for done in outcomes] == [(300, 0), (0, 300)]
    assert sent[0] == sent[1] and b'"ts":1800000000.0' in sent[1][0][0]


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
