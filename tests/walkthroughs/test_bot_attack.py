"""A bot clicks one arm's ads."""

import time

import pytest
from redis import Redis

from tests.support.calls import served
from tests.support.commands import adpick
from tests.support.waiting import wait_for
from tests.walkthroughs.team import HOUR_S

RATES = {"good": 0.06, "poor": 0.03}
SPLIT = {"good": 200, "poor": 200}


def attack(team, **fields):
    """Half an hour of honest traffic, a minute of which has the bot too. Returns that minute."""
    # In the middle of a period and of a coarse bucket, so that the span lines up with neither.
    start = int(time.time() - HOUR_S) // 4096 * 4096 - 1500
    team.send(*team.traffic(range(start - 1200, start + 600, 60), SPLIT, RATES))
    team.send(*team.traffic([start + 10, start + 50], {"poor": 400}, {"poor": 1}, **fields))
    return start, start + 60


def test_a_surge_holds_the_verdict_until_it_is_excluded_and_that_outlasts_a_rebuild(team, redis):
    team.apply(arms=list(RATES), stop_threshold=None)
    start, end = attack(team)
    team.apply(arms=list(RATES))
    attacked = team.counts()
    assert attacked == {"good": (6000, 360), "poor": (6800, 980)}

    alert = team.alert("click_surge")
    assert alert["arm"] == "poor" and "exclude" in alert["message"]
    report = team.report_when(state="running")
    assert report["leader"] == "good" and "on hold" in report["why_not_stopped"]

    team.run("exclude", "--from", start, "--to", end)
    team.report_when(state="stopped", winner="good", warnings=[])
    shown, clicked = team.counts()["poor"]
    assert shown >= 4000 and clicked / shown == pytest.approx(RATES["poor"], abs=0.001)

    before, accounting = team.report(), team.accounting()
    with Redis.from_url(redis.url) as client:
        client.flushall()
    wait_for(lambda: "redis_wiped" in [each["kind"] for each in team.read(team.topics.alerts)])
    assert served(team.http, team.name)["good"] == 0.99
    assert "The counts are complete." in adpick(team.settings, "rebuild")
    team.report_when(**{f: before[f] for f in ("impressions", "clicks", "exclusions", "verdict")})
    assert team.accounting() == accounting

    assert "reopened" in team.run("exclude", "--undo")
    assert team.counts() == attacked
    assert "on hold" in team.report_when(state="running", verdict=None)["why_not_stopped"]
    assert "reopened" in team.alert("included")["message"]
    team.send(*team.traffic([end], SPLIT, RATES))  # The worker counts on by itself.


def test_once_it_is_excluded_a_single_unit_leaves_no_doubt_behind(team):
    team.apply(arms=list(RATES), stop_threshold=None)
    start, end = attack(team, unit="bot")
    team.apply(arms=list(RATES))
    team.run("exclude", "--from", start, "--to", end)
    team.report_when(state="stopped", winner="good")


def test_exclude_reopens_a_verdict_that_rested_on_the_span(team):
    team.apply(arms=list(RATES))
    start = time.time() - 600
    team.send(*team.traffic([start], {"good": 4000, "poor": 4000}, RATES))
    team.report_when(state="stopped", winner="good")

    assert "reopened" in team.run("exclude", "--from", "15m", "--to", "5m")
    team.report_when(state="measuring", winner=None, impressions=0)


@pytest.mark.parametrize(("unit", "winner"), [(None, "poor"), ("bot", None)])
def test_one_unit_that_clicks_everything_crowns_nothing(team, unit, winner):
    """It is there from the start, so there is no surge. Its clicks as many units' would win."""
    team.apply(arms=list(RATES), stop_threshold=None)
    times = range(int(time.time()) - 1200, int(time.time()) - 600, 60)
    honest = team.traffic(times, SPLIT, {"good": 0.06, "poor": 0.05})
    bot = team.traffic(times, {"poor": 50}, {"poor": 1}, unit=unit)
    team.send(honest[0] + bot[0], honest[1] + bot[1])
    team.apply(arms=list(RATES))

    report = team.report_when(winner=winner, warnings=[])
    assert team.counts() == {"good": (2000, 120), "poor": (2500, 600)}
    if winner is None:
        assert "independent clicks" in report["why_not_stopped"] and not report["lift_established"]
