"""What arrives on the monitoring topics, and how `tail` shows it."""

import json
import time

from selector.local.adpick import ADPICK
from selector.local.process import Process
from tests.support.commands import adpick
from tests.support.waiting import wait_for
from tests.walkthroughs.team import HOUR_S

SPLIT = {"a": 500, "b": 500}
ALIKE = {"a": 0.05, "b": 0.05}


def minutes(first, last):
    """Times, a minute apart, in the hour before the last one."""
    start = int(time.time()) - 2 * HOUR_S
    return range(start + 60 * first, start + 60 * last, 60)


def test_an_arm_whose_clicks_fade_is_called_tiring(team):
    team.apply(arms=list(SPLIT), stop_threshold=None)
    team.send(*team.traffic(minutes(0, 10), SPLIT, {"a": 0.1, "b": 0.05}))
    assert team.warnings() == []
    team.send(*team.traffic(minutes(20, 30), SPLIT, {"a": 0.03, "b": 0.05}))
    assert team.alert("tiring_arm")["arm"] == "a"


def test_lost_impressions_are_called_a_traffic_mismatch(team):
    team.apply(arms=list(SPLIT), policy="even", stop_threshold=None)
    team.show(team.select(4000), ALIKE)
    assert team.warnings() == []
    decisions = enumerate(team.select(10_000))
    team.show([each for n, each in decisions if each["arm"] == "a" or n % 2], ALIKE)
    assert team.alert("traffic_mismatch")["arm"] == "b"


def test_the_traffic_of_a_pin_is_no_mismatch_afterwards(team):
    team.apply(arms=list(SPLIT), policy="even", stop_threshold=None)
    team.run("pin", "a")
    team.show(team.select(10_000), ALIKE)  # More than an arm at its floor could miss by chance.
    team.run("unpin")
    team.show(team.select(4000), ALIKE)
    assert team.warnings() == []


def test_silence_on_the_click_topic_holds_the_verdict_until_the_clicks_come(team):
    rates = {"a": 0.08, "b": 0.04}
    team.apply(arms=list(SPLIT), stop_threshold=None)
    team.send(*team.traffic(minutes(0, 10), SPLIT, rates))
    impressions, delayed = team.traffic(minutes(20, 25), SPLIT, rates)
    team.send(impressions, [])
    team.apply(arms=list(SPLIT))

    assert "decision_id" in team.alert("click_silence")["message"]
    report = team.report_when(state="running", leader="a")
    assert report["arms"][0]["pbest"] > 0.999 and "on hold" in report["why_not_stopped"]

    team.send([], delayed)
    team.report_when(state="stopped", winner="a")


def test_a_surge_of_dead_letters_is_one_alert_and_tail_shows_them_as_text(team):
    def surges():
        return [each for each in team.read(team.topics.alerts) if each["kind"] == "dead_letters"]

    def noticed():
        team.publish(team.topics.impressions, team.assigned({"unknown": 500}))
        return surges()

    wait_for(noticed)
    team.publish(team.topics.clicks, [b"\x1b[2Jgarbage"] * 200)

    lines = adpick(team.settings, "tail", "dead-letters", "-n", 3, "--no-follow").splitlines()
    assert len(lines) == 3
    assert all("invalid_json" in line and line.endswith(r"\x1b[2Jgarbage") for line in lines)
    assert len(surges()) == 1


def test_tail_follows_alerts_and_reports(team):
    team.apply(arms=list(SPLIT), stop_threshold=None)
    team.alert("created")
    alerts, reports = (
        Process(topic, [*ADPICK, "tail", topic], team.folder, team.settings.environ())
        for topic in ("alerts", "pbest")
    )
    with alerts, reports:
        wait_for(lambda: f"created  {team.name}: created with arms" in alerts.output())
        wait_for(reports.output)
        team.send(*team.traffic(minutes(0, 2), SPLIT, {"a": 0.2, "b": 0.01}))
        team.run("disable", "b")
        wait_for(lambda: f"Z  disabled  {team.name}: disabled arm 'b'.\n" in alerts.output())
        line = f"Z  {team.name}  running  a 100% (200/1,000), b 0% (10/1,000)\n"
        wait_for(lambda: line in reports.output())

    lines = adpick(team.settings, "tail", "alerts", "--no-follow", "--json").splitlines()
    assert team.alert("disabled") in map(json.loads, lines)


def test_logs_are_json_lines(stack):
    entries = [json.loads(line) for line in stack.worker.output().splitlines()]
    assert entries and all({"event", "level", "timestamp"} <= set(each) for each in entries)
