import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from tests.support.calls import act, counts, feed, metric, refusal, report, select, served
from tests.support.waiting import wait_for


def test_a_put_names_every_wrong_field(http):
    reply = http.put("/v1/experiments/x", json={"arms": ["a"], "flor": 1, "replicates": "5"})
    assert refusal(reply) == (400, "invalid")
    assert "flor" in reply.text and "replicates" in reply.text


@pytest.mark.parametrize("name", ["首页 é", "50%25?#&", "<img src=x>", "{a}", "policy"])
def test_a_name_is_kept_as_it_was_given(http, name):
    http.put(f"/v1/experiments/{quote(name)}", json={"arms": [name]}).raise_for_status()
    assert report(http, quote(name))["name"] == select(http, name).json()["arm"] == name


def test_a_dry_run_and_a_repeat_leave_no_revision(http, name):
    path, arms = f"/v1/experiments/{name}", {"arms": ["a", "b"]}
    assert http.put(f"{path}?dry_run=true", json=arms).json()["changes"] == ["retired arm 'c'"]
    assert set(served(http, name)) == {"a", "b", "c"}
    assert [http.put(path, json=arms).headers["etag"] for _ in range(2)] == ['"2"', '"2"']
    history = http.get(f"{path}/history").json()["history"]
    assert [(each["revision"], each["action"]) for each in history] == [(1, "apply"), (2, "apply")]


def test_of_changes_made_on_one_revision_only_one_is_taken(http, name):
    path = f"/v1/experiments/{name}"
    headers = {"if-match": http.get(path).headers["etag"]}
    with ThreadPoolExecutor() as pool:
        replies = pool.map(
            lambda arm: http.put(path, json={"arms": [arm]}, headers=headers), "wxyz"
        )
    assert sorted(reply.status_code for reply in replies) == [200, 412, 412, 412]
    absent = http.put(f"{path}-2", json={"arms": ["a"]}, headers={"if-match": "*"})
    assert refusal(absent) == (412, "stale_revision")


def test_a_payload_is_guarded_once_its_arm_has_data(http, name):
    feed(http, name, a=(5, 1))
    path = f"/v1/experiments/{name}"
    assert refusal(http.put(path, json={"arms": [{"name": "a", "payload": 1}]})) == (
        409,
        "conflict",
    )
    http.put(path, json={"arms": [{"name": "b", "payload": 1}]}).raise_for_status()
    assert counts(http, name) == {"a": (5, 1), "b": (0, 0), "c": (0, 0)}


def test_controls_steer_the_traffic_at_once_and_outlast_a_put(http, name):
    for action, body, arms in [
        ("disable", {"arm": "a"}, "bc"),
        ("pin", {"arm": "c"}, "c"),
        ("unpin", {}, "bc"),
        ("enable", {"arm": "a"}, "abc"),
        ("stop", {"winner": "b"}, "b"),
        ("resume", {}, "abc"),
    ]:
        act(http, name, action, **body).raise_for_status()
        assert set(served(http, name)) == set(arms)
        http.put(f"/v1/experiments/{name}", json={"arms": ["a", "b", "c"]}).raise_for_status()
        assert set(served(http, name)) == set(arms)
    act(http, name, "archive")
    assert refusal(select(http, name)) == (409, "archived")
    assert report(http, name)["state"] == "archived"


def test_stop_without_a_winner_takes_the_leader(http, name):
    feed(http, name, ts=time.time() - 300, a=(300, 3), b=(300, 90), c=(300, 3))
    http.post(f"/v1/experiments/{name}/stop").raise_for_status()
    stopped = report(http, name)
    assert (stopped["state"], stopped["winner"], stopped["stop_reason"]) == (
        "stopped",
        "b",
        "manual",
    )


def test_an_excluded_span_leaves_the_report_until_it_is_undone(http, name):
    attack = time.time() - 400
    feed(http, name, ts=attack, a=(50, 50))
    feed(http, name, a=(20, 1))
    act(http, name, "exclude", **{"from": attack - 1, "to": (attack + 1) * 1000}).raise_for_status()
    assert counts(http, name)["a"] == (20, 1)
    act(http, name, "include").raise_for_status()
    assert counts(http, name)["a"] == (70, 51)


def test_the_bootstrap_gives_each_replicate_about_half_of_the_events(http, name):
    feed(http, name, a=(1000, 1000))
    a, b, _ = http.get(f"/v1/experiments/{name}/bootstrap").json()["arms"]
    assert a["sums"] == a["counts"] and len(a["counts"]) == 100
    assert all(380 < count < 620 for count in a["counts"])
    assert b == {"name": "b", "sums": [0] * 100, "counts": [0] * 100}


def test_one_bad_event_refuses_its_whole_batch(http, name):
    good = {"decision_id": f"{name}-1", "experiment": name, "arm": "a"}
    reply = http.post("/v1/events", json={"impressions": [good], "clicks": [good, {"ts": 1}]})
    assert refusal(reply) == (400, "invalid_event")
    assert "clicks[1]" in reply.text and "decision_id" in reply.text
    feed(http, name, b=(1, 0))
    assert counts(http, name)["a"] == (0, 0)


def test_list_trend_accounting_and_metrics_tell_of_the_same_events(http, name):
    feed(http, name, a=(9, 2))

    def listed():
        return {each["name"]: each for each in http.get("/v1/experiments").json()["experiments"]}

    wait_for(lambda: listed()[name]["impressions"] == 9)
    act(http, name, "pause")
    assert listed()[name]["state"] == "paused"
    points = wait_for(lambda: http.get(f"/v1/experiments/{name}/trend").json()["points"])
    assert sum(points[-1]["pbest"]) == pytest.approx(1, abs=0.01)
    accounting = http.get("/v1/accounting").json()
    assert accounting == http.get("/v1/health").json()["accounting"]
    assert accounting["counted"] == metric(http, "adpick_events_total", outcome="counted") >= 11
    assert accounting.pop("read") == sum(accounting.values())
