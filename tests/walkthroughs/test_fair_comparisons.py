"""Traffic whose totals point to the wrong arm, and leaders that stop deserving their lead."""

import time

import pytest

from tests.support.calls import served
from tests.support.waiting import wait_for
from tests.walkthroughs.team import DAY_S, HOUR_S

THREE_FIELDS = ("decision_id", "experiment", "arm")


def minutes(hours_ago, count=10):
    start = int(time.time() - hours_ago * HOUR_S)
    return range(start, start + 60 * count, 60)


def best_by_totals(team):
    counts = team.counts()
    return max(counts, key=lambda arm: counts[arm][1] / counts[arm][0])


def test_an_arm_that_is_eligible_only_on_a_premium_placement_gains_nothing_by_it(team):
    placements = [({"best": 0.3, "premium": 0.2}, 5000), ({"best": 0.1, "plain": 0.05}, 10_000)]
    arms, impressions, clicks = ["premium", "best", "plain"], [], []
    team.apply(arms=arms, stop_threshold=None)
    for rates, count in placements:
        decisions = team.select(count, arms=list(rates))
        shown = [{field: each[field] for field in THREE_FIELDS} for each in decisions]
        impressions, clicks = impressions + shown, clicks + team.clicks(shown, rates)
    team.send(impressions, clicks)
    team.apply(arms=arms)

    assert best_by_totals(team) == "premium"
    team.report_when(state="stopped", winner="best", warnings=[])


def test_a_teams_own_split_is_compared_within_each_stratum(team):
    shadow = {"arms": ["worse", "better"], "control": "worse", "mode": "observe"}
    team.apply(**shadow, stop_threshold=None)
    for stratum, level, worse in (("top", 0.3, 700), ("footer", 0.05, 300)):
        split, rates = (
            {"worse": worse, "better": 1000 - worse},
            {"worse": 0.8 * level, "better": level},
        )
        team.send(*team.traffic(minutes(2), split, rates, stratum=stratum))
    team.apply(**shadow)

    assert best_by_totals(team) == "worse"
    report = team.report_when(state="stopped", winner="better", warnings=[])
    assert report["lift_established"]


def test_arms_that_were_pinned_in_turn_are_not_compared_until_they_run_together(team):
    arms = ["better", "worse"]
    team.apply(arms=arms)
    for arm, rate, days_ago in (("better", 0.1, 2), ("worse", 0.15, 1)):
        team.run("pin", arm)
        decisions = [each | {"ts": time.time() - days_ago * DAY_S} for each in team.select(8000)]
        team.show(decisions, {arm: rate})
    team.run("unpin")

    assert best_by_totals(team) == "worse"
    report = team.report_when(impressions=16_000, winner=None, lift_established=False)
    assert all(0.3 < arm["pbest"] < 0.7 for arm in report["arms"])
    team.send(*team.traffic(minutes(1), dict.fromkeys(arms, 300), {"better": 0.15, "worse": 0.11}))
    team.report_when(state="stopped", winner="better")


@pytest.mark.parametrize("stop_threshold", [0.95, None])
def test_a_leader_that_collapses_loses_its_traffic_with_an_alert(team, stop_threshold):
    rates = {"leader": 0.2, "rival": 0.1}
    team.apply(arms=list(rates), stop_threshold=stop_threshold)
    team.send(*team.traffic(minutes(3), dict.fromkeys(rates, 300), rates))
    team.report_when(leader="leader", winner=stop_threshold and "leader")
    wait_for(lambda: served(team.http, team.name)["leader"] > 0.95)

    collapsed, split = rates | {"leader": 0.02}, {"leader": 3960, "rival": 40}
    team.send(*team.traffic(minutes(2, count=5), split, collapsed))
    assert team.alert("click_drop")["arm"] in ("leader", None)  # It is nearly all the traffic.
    assert "rival" in team.alert("reopened")["message"]
    wait_for(lambda: served(team.http, team.name).get("rival", 0) > 0.9)


def test_clicks_that_come_too_late_hold_the_verdict_until_their_time_is_excluded(team):
    rates, split = {"worse": 0.05, "better": 0.1}, {"worse": 300, "better": 300}
    team.apply(arms=list(rates), stop_threshold=None)
    impressions, clicks = team.traffic(broken := minutes(3), split, rates)
    delayed = {each["decision_id"] for each in impressions if each["arm"] == "better"}
    for click in clicks[::2] + clicks[1::4]:
        click["ts"] += 60 * (click["decision_id"] in delayed)
    team.send(impressions, clicks)
    team.apply(arms=list(rates))

    assert "late" in team.alert("events_lost")["message"]
    assert "on hold" in team.report_when(leader="worse", winner=None)["why_not_stopped"]
    team.run("exclude", "--from", broken.start, "--to", broken.stop)
    team.send(*team.traffic(minutes(1), split, rates))
    team.report_when(state="stopped", winner="better", warnings=[])
