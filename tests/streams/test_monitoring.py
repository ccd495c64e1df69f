"""Alert throttling and stalls, which take minutes or hours, on a clock of the tests' own."""

import pytest

from streams.alerter import MOST_OF_A_KIND, QUIET_S, Alerter
from streams.health import STALLED_AFTER_S, WorkerHealth

START = 1_800_000_000


class Outbox(list):
    async def alerts(self, alerts):
        self.extend(alerts)


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = START

    for module in ("alerter", "health"):
        monkeypatch.setattr(f"streams.{module}.time", Clock)
    Clock.time = Clock.monotonic = lambda: Clock.now
    return Clock


async def test_a_lasting_condition_is_raised_once_an_hour_and_by_any_worker_with_one_id(clock):
    sent = Outbox()
    workers = Alerter(sent), Alerter(sent)
    for clock.now in range(START, START + 3 * QUIET_S, 10):
        for alerter in workers:
            await alerter.send("lag", "Behind.")
    assert len(sent) == 6 and len({alert.id for alert in sent}) == 3


async def test_one_cause_in_a_thousand_experiments_does_not_flood(clock):
    alerter = Alerter(sent := Outbox())
    for name in list(range(1000)) * 2:
        await alerter.send("click_silence", "No clicks.", f"e{name}")
    await alerter.send("click_surge", "Many clicks.", "e999")
    assert [alert.experiment for alert in sent[MOST_OF_A_KIND:]] == [None, "e999"]

    clock.now += QUIET_S
    await alerter.send("click_silence", "No clicks.", "e999")
    assert (sent[-1].kind, sent[-1].experiment) == ("click_silence", "e999")


def test_a_worker_is_healthy_only_while_both_stages_make_progress(clock):
    health = WorkerHealth()
    assert health.stalled() == ["intake", "fold"]
    health.progress("fold")
    clock.now += STALLED_AFTER_S - 1
    health.progress("intake")
    assert health.stalled() == []
    clock.now += 1
    assert health.stalled() == ["fold"]
