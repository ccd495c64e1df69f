"""What the statistics promise, through Kafka and Redis."""

import math
import time
from collections import Counter

import pytest

from tests.support.calls import served
from tests.support.commands import adpick_json
from tests.support.waiting import wait_for
from tests.walkthroughs.team import DAY_S, HOUR_S

CLICK_MODELS = {"logistic": 0.005, "fm": 0.007, "gbdt": 0.009, "deep": 0.011}


def test_four_click_models_go_from_measuring_to_a_verdict(team):
    def published_states():
        return [each["state"] for each in team.read(team.topics.pbest) if each["name"] == team.name]

    team.apply(arms=list(CLICK_MODELS))
    assert team.shares() == pytest.approx(dict.fromkeys(CLICK_MODELS, 0.25))
    wait_for(published_states)

    while (report := team.report())["state"] != "stopped":
        assert report["impressions"] < 1_000_000, report["why_not_stopped"]
        team.show(team.select(5000), CLICK_MODELS)

    alert = team.alert("stopped")
    assert (alert["winner"], alert["stop_reason"], alert["promoted"]) == ("deep", "pbest", True)
    assert alert["evidence"]["pbest"] >= 0.95 and alert["evidence"]["lift"] > 0
    assert sorted(each["kind"] for each in team.alerts()) == ["created", "running", "stopped"]
    wait_for(lambda: "stopped" in published_states())
    assert list(dict.fromkeys(published_states())) == ["measuring", "running", "stopped"]
    wait_for(lambda: served(team.http, team.name)["deep"] == pytest.approx(0.99))
    assert max(report["arms"], key=lambda arm: arm["impressions"])["name"] == "deep"
    assert report["clicks_gained"] > 0


def test_a_daily_cycle_that_fools_the_textbook_rule_does_not_fool_the_evaluator(team):
    team.apply(arms=["worse", "better"], stop_threshold=None)
    impressions, clicks, midnight = [], [], time.time() - DAY_S - HOUR_S
    for hour in range(24):
        level = 1 - 0.5 * math.cos(2 * math.pi * (hour + 0.5) / 24)
        # The worse arm happens to lead during the hours in which everybody clicks.
        split = {"worse": 1700, "better": 300} if level > 1 else {"worse": 300, "better": 1700}
        rates = {"worse": 0.05 * level, "better": 0.065 * level}
        shown, clicked = team.traffic([midnight + hour * HOUR_S], split, rates)
        impressions += shown
        clicks += clicked
    team.send(impressions, clicks)

    totals = team.folder / "totals.csv"
    rows = [f"{arm},{shown},{clicked}\n" for arm, (shown, clicked) in team.counts().items()]
    totals.write_text("".join(["arm,impressions,clicks\n", *rows]))
    textbook = {a["name"]: a["pbest"] for a in adpick_json(team.settings, "report", totals)["arms"]}
    assert textbook["worse"] > 0.99

    team.apply(arms=["worse", "better"])
    team.report_when(winner="better")
    alert = team.alert("stopped")
    assert alert["winner"] == "better"
    assert alert["evidence"]["lift"] == pytest.approx(0.3, abs=0.08)
    assert team.warnings() == []


def test_a_holdout_measures_the_lift_of_the_whole_system(team):
    rates = {"old": 0.05, "new": 0.10}
    team.apply(arms=list(rates), control="old", holdout=0.25, stop_threshold=None)
    team.run("stop", "--winner", "new")
    decisions = team.select(units=range(10_000))
    team.show(decisions, rates)

    held = [each["unit"] for each in decisions if each["arm"] == "old"]
    assert len(held) == pytest.approx(2500, rel=0.1)
    assert {each["arm"] for each in team.select(units=held)} == {"old"}
    wait_for(lambda: team.report()["holdout"]["lift_established"])
    holdout = team.report()["holdout"]
    assert holdout["impressions"] == len(held) and team.counts()["old"] == (0, 0)
    assert holdout["lift"] == pytest.approx(1, abs=0.1)
    assert holdout["interval"][0] < 1 < holdout["interval"][1]


def test_sticky_units_keep_their_arm_and_move_only_towards_the_arm_that_gained(team):
    def arms_of_units():
        return [each["arm"] for each in team.select(units=range(2000))]

    team.apply(arms=["a", "b"], sticky=True, stop_threshold=None)
    before = arms_of_units()
    assert arms_of_units() == before and 900 < before.count("a") < 1100

    team.send(*team.traffic([time.time() - 600], {"a": 3000, "b": 3000}, {"a": 0.05, "b": 0.057}))
    share = team.shares()["b"]
    assert share > 0.7
    wait_for(lambda: arms_of_units().count("b") == pytest.approx(2000 * share, abs=100))
    moves = Counter(zip(before, arms_of_units(), strict=True))
    assert moves["a", "b"] > 0 and moves["b", "a"] == 0


def test_with_value_as_the_reward_the_arm_that_earns_most_wins_on_fewer_clicks(team):
    team.apply(arms=["cheap", "dear"], reward="value", stop_threshold=None)
    ts = time.time() - 600
    cheap, dear = (team.assigned({arm: 4000}, ts=ts) for arm in ("cheap", "dear"))
    clicks = team.clicks(cheap, {"cheap": 0.1}, value=0.1)
    team.send(cheap + dear, clicks + team.clicks(dear, {"dear": 0.05}, value=0.7))
    team.apply(arms=["cheap", "dear"], reward="value")

    report = team.report_when(state="stopped", winner="dear")
    assert [(arm["clicks"], arm["value"]) for arm in report["arms"]] == [(400, 40), (200, 140)]
