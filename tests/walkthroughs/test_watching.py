"""The conditions that take minutes or hours to arise, on a clock of the tests' own."""

import pytest

from selector.store.store import Progress
from streams.alarms import MOST_OF_A_KIND, QUIET_S, Alarms
from streams.evaluate.watchdog import EVERY_S, ProgressSample, troubles
from streams.health import STALLED_AFTER_S, WorkerHealth

START = 1_800_000_000


def kinds(*phases):
    """What the watchdog says after phases of (seconds, seconds behind, events a second)."""
    totals, readings = dict.fromkeys(("counted", "rejected", "ignored"), 0), []
    for seconds, behind_s, rates in phases:
        for _ in range(seconds // EVERY_S):
            totals = {name: total + rates.get(name, 0) * EVERY_S for name, total in totals.items()}
            at, accounting = (
                START + len(readings) * EVERY_S,
                totals | {"read": sum(totals.values())},
            )
            readings.append(
                ProgressSample(at, Progress(accounting=accounting, watermark=at - behind_s))
            )
    return [kind for kind, _ in troubles(readings)]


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


class Outbox(list):
    async def alerts(self, alerts):
        self.extend(alerts)


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = START

    for module in ("alarms", "health"):
        monkeypatch.setattr(f"streams.{module}.time", Clock)
    Clock.time = Clock.monotonic = lambda: Clock.now
    return Clock


async def test_a_lasting_condition_is_raised_once_an_hour_and_by_any_worker_with_one_id(clock):
    sent = Outbox()
    workers = Alarms(sent), Alarms(sent)
    for clock.now in range(START, START + 3 * QUIET_S, 10):
        for alarms in workers:
            await alarms.sound("lag", "Behind.")
    assert len(sent) == 6 and len({alert.id for alert in sent}) == 3


async def test_one_cause_in_a_thousand_experiments_does_not_flood(clock):
    alarms = Alarms(sent := Outbox())
    for name in list(range(1000)) * 2:
        await alarms.sound("click_silence", "No clicks.", f"e{name}")
    await alarms.sound("click_surge", "Many clicks.", "e999")
    assert [alert.experiment for alert in sent[MOST_OF_A_KIND:]] == [None, "e999"]

    clock.now += QUIET_S
    await alarms.sound("click_silence", "No clicks.", "e999")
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
