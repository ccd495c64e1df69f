"""`adpick status`, and the routes for counts over time."""

import json
import time
import uuid

import pytest

from selector.kafka.topics import Topics
from tests.support.calls import act, refusal, report
from tests.support.commands import Command
from tests.support.topics import read_topic
from tests.support.waiting import wait_for

SPEC = {
    "arms": ["old", "[b]new"],
    "control": "old",
    "outcomes": [{"name": "latency_ms", "after": "impression"}],
    "guardrails": [{"outcome": "latency_ms", "max_lift": 0.2}],
    "click_window_s": 1,
}


@pytest.fixture
def status(stack, monkeypatch):
    def run(*arguments):
        result = Command()("status", *arguments, f"--url={stack.server.url}")
        assert result.exit_code == 0, result.output
        return [" ".join(line.split()) for line in result.stdout.splitlines()]

    monkeypatch.setenv("COLUMNS", "200")
    return run


@pytest.fixture(scope="module")
def slow(stack):
    """Its new arm is twice as slow. Returns its name, and the UTC day of its impressions."""
    http, name, now = stack.http, f"slow-{uuid.uuid4().hex[:8]}", time.time()
    http.put(f"/v1/experiments/{name}", json=SPEC).raise_for_status()
    shown = [
        {"decision_id": uuid.uuid4().hex, "experiment": name, "arm": arm, "ts": now}
        | {"probability": 0.5, "outcomes": {"latency_ms": latency + n % 2 * 2}}
        for n in range(1200)
        for arm, latency in zip(SPEC["arms"], (39, 79), strict=True)
    ]
    clicks = [{"decision_id": each["decision_id"], "ts": now} for each in shown[:60]]
    http.post("/v1/events", json={"impressions": shown, "clicks": clicks}).raise_for_status()
    wait_for(lambda: http.get(f"/v1/experiments?limit=1&kind=guardrail&q={name}").json()["total"])
    wait_for(lambda: report(http, name)["clicks"] == 60)
    return name, time.strftime("%Y-%m-%d", time.gmtime(now))


def test_a_report_shows_outcomes_guardrails_and_the_gain(status, slow):
    text = "\n".join(status(slow[0]))
    assert "latency_ms [b]new 1,200 96,000 " in text
    assert "latency_ms at most +20.0% [b]new breached +" in text
    assert "Gained over an even split: +0 clicks (" in text


def test_counts_by_day_are_the_same_in_the_terminal_and_over_http(status, http, slow):
    name, day = slow
    assert status(name, "--by", "day")[2:] == [
        f"{day} old 1,200 30 2.500% 48,000 40",
        f"{day} [b]new 1,200 30 2.500% 96,000 80",
    ]
    [printed] = status(name, "--by", "day", "--json")
    assert json.loads(printed) == http.get(f"/v1/experiments/{name}/days").json()


def test_a_chart_is_of_any_outcome_and_arm(http, slow):
    path = f"/v1/experiments/{slow[0]}/rates"
    assert [arm["rates"] for arm in http.get(path).json()["arms"]] == [[0.025], [0.025]]
    [arm] = http.get(f"{path}?outcome=latency_ms&arm=old").json()["arms"]
    assert (arm["name"], arm["rates"]) == ("old", [40])
    assert refusal(http.get(f"{path}?outcome=sale")) == (404, "unknown_outcome")
    assert refusal(http.get(f"{path}?arm=newest")) == (404, "unknown_arm")


def test_the_list_is_filtered_and_says_what_it_leaves_out(status, http, name, slow):
    act(http, name, "pause").raise_for_status()
    assert status("--search", name, "--state", "paused")[2].startswith(f"{name} paused")
    assert "None of the" in status("--search", name, "--attention")[0]
    assert status("--attention", "--search", slow[0])[2].startswith(f"{slow[0]} running guardrail")
    assert any(line.startswith("The first 1 of ") for line in status("--limit", 1))


@pytest.mark.parametrize("arguments", [("--by", "day"), ("home", "--attention")])
def test_flags_that_would_do_nothing_are_refused(arguments):
    assert "NAME" in Command().refusal("status", *arguments)


def test_the_monitoring_topics_carry_the_outcomes_and_the_breach(stack, slow):
    def about(topic, field):
        return [each for each in read_topic(stack.settings.kafka, topic) if each[field] == slow[0]]

    topics = Topics(stack.settings)
    arm = wait_for(lambda: [r for r in about(topics.pbest, "name") if r["warnings"]])[-1]["arms"][1]
    assert arm["outcomes"]["latency_ms"]["rate"] == pytest.approx(80, rel=0.02)
    assert arm["guardrails"][0]["state"] == "breached" and arm["probability"] < 0.01
    wait_for(lambda: [a for a in about(topics.alerts, "experiment") if a["kind"] == "guardrail"])
